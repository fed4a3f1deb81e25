"""Find the folders to read, and write one whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import checkpoint, locations

SMALL_FILES = ("*.json", "*.txt", "*.jinja", "*.model")


def find(name: str) -> Path:
    folder = locations.local_folder(name)
    if folder is None:
        try:
            return Path(snapshot_download(name, allow_patterns=[*SMALL_FILES, "*model*.safetensors"]))
        except Exception as error:  # the hub's client raises those of its transport too
            cause = str(error).strip().partition("\n")[0]
            raise Refusal(f"{name} is no local folder, and the hub did not supply it ({cause}).") from None
    if not folder.is_dir():
        raise Refusal(f"{folder} is not a folder.")
    return folder


def find_model(name: str) -> Path:
    """A whole model, in 16 or 32 bits."""
    folder = find(name)
    locations.refuse_other_kinds(folder, checkpoint.file_names(folder))
    if checkpoint.read_json(folder / "config.json").get("quantization_config"):
        raise Refusal(f"{name} is quantized already. Give the 16-bit model that it was made from.")
    checkpoint.read_headers(folder)
    return folder


@contextmanager
def writing(name: str) -> Iterator[Path]:
    out = Path(name).expanduser().resolve()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise Refusal(f"{out} exists already. Give OUT a new or empty folder.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        yield draft
        for weights in draft.glob("*.safetensors"):  # written for their owner alone, and a pod has another user
            shutil.copymode(draft / "config.json", weights)
        os.replace(draft, out)


def copy_the_rest(source: Path, out: Path) -> None:
    """What the library does not write: the tokenizer, a processor, and sentence-transformers' modules."""
    small = [file for pattern in SMALL_FILES for file in source.glob(pattern)]
    for file in [*small, *source.glob("[0-9]*_*/*")]:
        copy = out / file.relative_to(source)
        if file.is_file() and not copy.exists() and not file.name.endswith(".index.json"):
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
