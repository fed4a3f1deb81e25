"""ONNX Runtime and OpenVINO on one ONNX file, used as well as we know how: tokenized at once, and sorted by length."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from . import library
from .client import Body

Inputs = dict[str, np.ndarray]
Model = Callable[[Inputs], np.ndarray]
NAMES = ["input_ids", "attention_mask", "token_type_ids"]
BATCH_TOKENS = 1024


def export(folder: Path, file: Path, classifies: bool) -> None:
    kind = AutoModelForSequenceClassification if classifies else AutoModel
    model = kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()

    class Exported(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
            body = model.base_model
            bias = (1.0 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0  # the form that ONNX Runtime fuses
            states = body.encoder(body.embeddings(ids, types), bias).last_hidden_state
            return model.classifier(body.pooler(states)) if classifies else states

    example = tuple(torch.ones(2, 8, dtype=torch.int64) for _ in NAMES)
    axes = {name: {0: "batch", 1: "length"} for name in NAMES}
    part = file.with_suffix(".part")
    torch.onnx.export(Exported().eval(), example, part, input_names=NAMES, dynamic_axes=axes, dynamo=False)
    part.rename(file)


def onnxruntime(file: Path) -> Model:
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = InferenceSession(file, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def openvino(file: Path) -> Model:
    """It computes in bf16 where the processor has that, and else in fp32."""
    from openvino import Core

    compiled = Core().compile_model(file, "CPU")
    print("OpenVINO computes in", compiled.get_property("INFERENCE_PRECISION_HINT"), flush=True)
    return lambda inputs: compiled(inputs, share_outputs=True)[0]


def batches(lengths: list[int]) -> Iterator[list[int]]:
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while order:
        count = max(BATCH_TOKENS // lengths[order[0]], 1)
        yield order[:count]
        del order[:count]


def load(peer: Path, folder: Path) -> library.Call:
    classifies = AutoConfig.from_pretrained(folder).architectures[0].endswith("Classification")
    file = peer / f"{'-'.join(folder.parts[-3:])}.onnx"
    if not file.exists():
        export(folder, file, classifies)
    model = {"onnxruntime": onnxruntime, "openvino": openvino}[peer.name](file)
    tokenizer, pooling = AutoTokenizer.from_pretrained(folder), folder / "1_Pooling/config.json"
    is_bare = not pooling.exists()  # sentence-transformers then takes the mean, and does not normalize it
    takes_mean = is_bare or json.loads(pooling.read_text())["pooling_mode_mean_tokens"]

    def first_values(inputs: Inputs) -> np.ndarray:
        output = model(inputs)
        if classifies:
            return output[:, 0]
        mask = inputs["attention_mask"][:, None].astype(np.float32)
        vectors = (mask @ output)[:, 0] / mask.sum(2) if takes_mean else output[:, 0]
        return vectors[:, 0] / (1 if is_bare else np.linalg.norm(vectors, axis=1))

    def call(bodies: list[Body]) -> list[float]:
        encoded = tokenizer(*library.pairs(bodies) if classifies else [library.texts(bodies)], truncation=True)
        results = np.empty(len(encoded["input_ids"]))
        for batch in batches([len(ids) for ids in encoded["input_ids"]]):
            rows = {name: [encoded[name][index] for index in batch] for name in NAMES}
            results[batch] = first_values(dict(tokenizer.pad(rows, return_tensors="np")))
        return results.tolist()

    return call


if __name__ == "__main__":
    library.main(load, "peer", "model")
