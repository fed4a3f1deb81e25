"""A model folder's files, read without loading its weights."""

import codecs
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from safetensors import SafetensorError, safe_open

from vllm_spyre.core.errors import Refusal

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
PICKLES = ("pytorch_model*.bin", "*.pt", "*.pth", "*.ckpt")
LFS_POINTER = b"version https://git-lfs"
SAVE_AGAIN = "Load the model with a current sentence-transformers, and save it again."


@dataclass(frozen=True)
class Weight:
    file: Path
    shape: tuple[int, ...]
    dtype: str  # as safetensors names it


Headers = Mapping[str, Weight]  # by the tensor's name


def read_json(path: Path, kind: type = dict) -> Any:
    """Takes plain UTF-8 alone, since transformers and vLLM read the same file and take nothing else."""
    refuse_pointer(path)
    try:
        content = path.read_bytes()
        if content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise Refusal(f"{path} starts with a byte order mark. Save it as UTF-8 without one.")
        value = json.loads(content.decode())
    except (OSError, ValueError) as error:
        raise Refusal(f"{path} cannot be read: {error}. Correct it, or download it again.") from None
    if not isinstance(value, kind):
        raise Refusal(f"{path} cannot be read: it must hold a JSON {'object' if kind is dict else 'array'}.")
    return value


def refuse_pointer(file: Path) -> None:
    """A clone that was made without Git LFS has a few lines of text in place of each large file."""
    try:
        with file.open("rb") as stream:
            start = stream.read(len(LFS_POINTER))
    except OSError:
        return  # the file's reader names the fault
    if start == LFS_POINTER:
        raise Refusal(f"{file} is a Git LFS pointer, not the file itself. Run `git lfs pull` in the clone.")


def file_names(folder: Path) -> list[str]:
    """The files in the folder and one level below it, named as the hub lists a repository's."""
    return sorted(path.relative_to(folder).as_posix() for pattern in ("*", "*/*") for path in folder.glob(pattern))


def require_safetensors(where: object, names: Collection[str]) -> None:
    """Refuse a folder or repository with these files, unless it has weights that we read."""
    if WHOLE in names or INDEX in names:
        return
    files = [PurePosixPath(name) for name in sorted(names) if "/" not in name]
    if pickles := [file for file in files if any(map(file.match, PICKLES))]:
        raise Refusal(
            f"{where} has its weights only as {pickles[0]}, a pickle, which can run code and is never loaded. "
            "Load the model with transformers or sentence-transformers, and write safetensors with save_pretrained()."
        )
    if others := [file for file in files if file.suffix in (".safetensors", ".gguf", ".onnx", ".h5", ".msgpack")]:
        raise Refusal(f"{where} has {others[0]}, but weights are read only from {WHOLE}, or the shards in {INDEX}.")
    raise Refusal(f"{where} has no weights: {WHOLE} is missing. Download the model again, with its weights.")


def weight_files(folder: Path) -> list[str]:
    """As in transformers, a whole file outranks an index, and any other copy of the weights is ignored."""
    if (folder / WHOLE).is_file() or not (folder / INDEX).is_file():
        return [WHOLE]
    shards = read_json(folder / INDEX).get("weight_map")
    if not isinstance(shards, dict):
        raise Refusal(f"{folder / INDEX} has no weight_map. Download it again.")
    return sorted(set(map(str, shards.values())))


def read_headers(folder: Path) -> Headers:
    require_safetensors(folder, file_names(folder))
    found = {}
    for file in (folder / name for name in weight_files(folder)):
        if not file.is_file():
            raise Refusal(f"{file} is missing. Download the model again.")
        refuse_pointer(file)
        try:
            with safe_open(file, framework="numpy") as tensors:
                for name in tensors.keys():  # noqa: SIM118
                    header = tensors.get_slice(name)
                    found[name] = Weight(file, tuple(header.get_shape()), header.get_dtype())
        except SafetensorError as error:
            raise Refusal(f"{file} is truncated or damaged ({error}). Download the model again.") from None
        except OSError as error:
            raise Refusal(f"{file} cannot be opened ({error}). Check that this user may read it.") from None
    return found
