"""Compute each answer again with transformers on the host, and say how far the engine's is from it."""

import copy
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers
from vllm.config import VllmConfig

from vllm_spyre.adapter.startup.config import chain_of, deployment_of
from vllm_spyre.adapter.verify.cases import Pooled, Reply
from vllm_spyre.core import phases
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import checkpoint, quantization
from vllm_spyre.core.startup.checks import PROCESS_BYTES
from vllm_spyre.core.startup.report import Finding
from vllm_spyre.core.startup.sizing import GIB
from vllm_spyre.device.models import encoder, encoder_class
from vllm_spyre.device.models.embedding import Embedding

TOPIC = "answers"
HEADROOM = 1.15  # for activations. In a pod, running out of memory would end this command too
# By the coarsest format on either side, as a share of the reference's scale, since rounding errors grow with that.
TOLERANCES = {
    Reply: {"float32": 0.01, "float16": 0.15, "bfloat16": 0.3, "fp8": 0.8, "int8": 0.8},
    Pooled: {"float32": 0.002, "float16": 0.05, "bfloat16": 0.1, "int8": 0.1},
}


def choose_dtype(config: VllmConfig, memory_limit: int) -> str:
    """Refuses if the reference cannot be computed here."""
    deployment = deployment_of(config)
    if deployment.random_weights:
        raise Refusal("--load-format dummy leaves no weights to compare with")
    count = sum(math.prod(weight.shape) for weight in checkpoint.read_headers(Path(deployment.folder)).values())
    free = min(memory_limit - PROCESS_BYTES, psutil.virtual_memory().available)
    for dtype in ("float32", "bfloat16"):
        needed = count * getattr(torch, dtype).itemsize * HEADROOM
        if needed <= free:
            return dtype
    raise Refusal(f"transformers needs {needed / GIB:.3g} GiB of memory, and {max(free, 0) / GIB:.3g} GiB is free")


def compare(config: VllmConfig, dtype: str, answers: Sequence[Reply | Pooled]) -> Iterator[Finding]:
    """One finding for each answer, in their order."""
    deployment = deployment_of(config)
    torch.set_num_threads(deployment.threads * deployment.ranks)
    formats = {dtype, deployment.dtype, *["fp8"] * deployment.fp8, *["int8"] * deployment.int8}
    with phases.phase(f"Comparing with transformers in {dtype}"), torch.no_grad():
        model = _load(config, dtype)
        for answer in answers:
            if isinstance(answer, Reply):
                what, (distance, scale) = "logprobs", _compare_reply(model, answer)
            else:
                what, (distance, scale) = "values", _compare_pooled(model, config, answer)
            if not math.isfinite(scale):
                yield Finding(TOPIC, "unknown", f"{answer.name}: transformers' own answer is not finite.")
                continue
            tolerance = scale * max(TOLERANCES[type(answer)][name] for name in formats)
            found = f"the {what} differ by {distance:.2g} from transformers' in {dtype}"
            text = f"{answer.name}: {found}; {tolerance:.2g} is allowed."
            yield Finding(TOPIC, "ok" if distance <= tolerance else "fail", text)


def _load(config: VllmConfig, dtype: str) -> Any:
    deployment, model = deployment_of(config), config.model_config
    hf_config = copy.deepcopy(model.hf_config)
    options = {"dtype": getattr(torch, dtype), "attn_implementation": "eager", "use_safetensors": True}
    if model.runner_type == "pooling":
        kind = encoder_class.auto_class(hf_config)
        hf_config.update(encoder.PLAIN_OUTPUT)
    elif hasattr(hf_config, "vision_config"):
        kind = transformers.AutoModelForImageTextToText
    else:
        kind = transformers.AutoModelForCausalLM
    if quantization.read(hf_config.to_dict()):
        options["quantization_config"] = transformers.CompressedTensorsConfig(dequantize=True)
    loaded, loading = kind.from_pretrained(deployment.folder, config=hf_config, output_loading_info=True, **options)
    # transformers fills such a weight with random values, and the device would get the blame.
    if missing := sorted(name for name in loading["missing_keys"] if not name.startswith("pooler.")):
        raise Refusal(f"transformers finds no {missing[0]} in the checkpoint")
    return loaded.eval()


def _compare_reply(model: Any, reply: Reply) -> tuple[float, float]:
    """The largest difference of a logprob, and the standard deviation of the reference's."""
    logits = model(torch.tensor([reply.tokens]), logits_to_keep=len(reply.logprobs), use_cache=False).logits[0]
    rows = logits.float().log_softmax(-1)
    expected = torch.cat([row[list(position)] for row, position in zip(rows, reply.logprobs)])
    found = torch.tensor([value for position in reply.logprobs for value in position.values()])
    return float((found - expected).abs().max()), float(rows.std(-1).mean())


def _compare_pooled(model: Any, config: VllmConfig, answer: Pooled) -> tuple[float, float]:
    """The length of the difference, and of the reference. An embedder's modules run on the host, so ours serve."""
    output = model(**{name: torch.tensor([values]) for name, values in answer.inputs.items()})
    pooler = config.model_config.pooler_config
    if encoder_class.task(model.config) != "embed":
        expected = (output.logits.flatten().float() - (pooler.logit_mean or 0)) / (pooler.logit_sigma or 1)
        scale = expected.norm().clamp(min=1)  # a logit may happen to be near zero
    elif pooler.task == "token_embed":
        expected = output.last_hidden_state.flatten().float()
        scale = expected.norm()
    else:
        embedding = Embedding(deployment_of(config), chain_of(config))
        expected = embedding([output.last_hidden_state[0].float()], skips=[0])[0, : len(answer.values)]
        scale = expected.norm()
    return float((torch.tensor(answer.values) - expected).norm()), float(scale)
