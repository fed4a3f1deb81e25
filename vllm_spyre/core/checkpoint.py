"""A model folder, read without loading its weights."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from vllm_spyre.core.errors import Refusal

INDEX = "model.safetensors.index.json"


@dataclass(frozen=True)
class Weight:
    file: Path
    shape: tuple[int, ...]


def is_path(model: str) -> bool:
    """Whether this names a folder, present or not, and so no repository on the hub."""
    return model.startswith(("/", ".", "~")) or model.count("/") > 1 or Path(model).exists()


def wait_for(folder: Path, seconds: float) -> None:
    """KServe links a modelcar's folder into place after the server has started."""
    deadline = time.monotonic() + seconds
    while not (folder / "config.json").is_file():
        if time.monotonic() >= deadline:
            lacks = "has no config.json" if folder.is_dir() else "is not a folder"
            raise Refusal(
                f"The model path {folder} {lacks} after {seconds:g} s. "
                "Check the path or storageUri, or raise VLLM_SPYRE_MODEL_WAIT_SECONDS."
            )
        time.sleep(0.2)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise Refusal(f"{path} cannot be read: {error}. Download the model again.") from None


def weights(folder: Path) -> dict[str, Weight]:
    """Every tensor's header. The index decides which files count, as a folder may hold a second copy."""
    index = folder / INDEX
    names = set(read_json(index).get("weight_map", {}).values()) if index.exists() else {"model.safetensors"}
    found = {}
    for file in (folder / name for name in sorted(names)):
        if not file.is_file():
            raise Refusal(f"{file} is missing. Download the model again, with its weights in safetensors format.")
        try:
            with safe_open(file, framework="numpy") as tensors:
                for name in tensors.keys():  # noqa: SIM118
                    header = tensors.get_slice(name)
                    found[name] = Weight(file, tuple(header.get_shape()))
        except (SafetensorError, OSError) as error:
            raise Refusal(f"{file} is truncated or damaged ({error}). Download the model again.") from None
    return found
