"""sentence-transformers for an embedder, and transformers for a classifier: in fp32, on documents sorted by length."""

from pathlib import Path

import torch
import transformers
from sentence_transformers import SentenceTransformer

from . import library
from .client import Body
from .runtimes import batches


def load(folder: Path) -> library.Call:
    if (folder / "modules.json").exists():
        embedder = SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32})
        return lambda bodies: embedder.encode(library.texts(bodies))[:, 0].tolist()
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    model, tokenizer = (
        kind.from_pretrained(folder, dtype=torch.float32),
        transformers.AutoTokenizer.from_pretrained(folder),
    )

    @torch.inference_mode()
    def call(bodies: list[Body]) -> list[float]:
        rows = tokenizer(library.texts(bodies), truncation=True)["input_ids"]
        results = torch.empty(len(rows))
        for batch in batches([len(row) for row in rows]):
            inputs = tokenizer.pad({"input_ids": [rows[index] for index in batch]}, return_tensors="pt")
            results[batch] = model(**inputs).logits.softmax(-1).flatten(1)[:, 0]
        return results.tolist()

    return call


if __name__ == "__main__":
    library.main(load, "model")
