"""What the name of a model points at, and what to do when that is no model folder."""

import os
import re
import time
from collections.abc import Collection
from pathlib import Path

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import checkpoint

GGUF = "GGUF is not supported: give the safetensors model that it was made from."
WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".onnx")
FETCH_FIRST = "Download the model and give its folder. In KServe, make the address the storageUri."
ADDRESS_FIXES = {
    "hf": "Leave out hf://, or in KServe make the address the storageUri.",
    "file": "Leave out file://.",
    "https": f"For a model on the hub, give its name, as in owner/model. For any other: {FETCH_FIRST}",
}


def local_folder(model: str) -> Path | None:
    """The folder that this names, present or not. None means a repository on the hub."""
    if not model.strip():
        raise Refusal("The model's name is empty. Give a folder, or a repository on the hub.")
    if address := re.match(r"\s*([a-z][a-z0-9+.-]*)://", model, re.IGNORECASE):
        scheme = address[1].lower()  # the rest may hold a secret
        raise Refusal(f"The model is given as a {scheme}:// address. {ADDRESS_FIXES.get(scheme, FETCH_FIRST)}")
    path = Path(os.path.expanduser(model))
    if os.path.isdir(path):
        return path
    if model != model.strip(" \t\r\n\"'"):
        raise Refusal(f"The model's name {model!r} has spaces or quotes around it. Remove them.")
    if path.suffix.lower() == ".gguf":
        raise Refusal(f"{model} is a GGUF file. {GGUF}")
    if os.path.isfile(path) or path.suffix in WEIGHT_SUFFIXES:
        raise Refusal(f"{model} names one file. Give the folder that holds config.json and the weights.")
    if model.startswith(("/", ".", "~")) or model.count("/") > 1:
        return path
    if ":" in model:
        raise Refusal(f"{model} has a tag, as GGUF quantizations do. {GGUF} To pick a branch, use --revision.")
    return None


def refuse_other_kinds(where: object, names: Collection[str]) -> None:
    """Refuse a folder or repository whose files show that it is something other than a transformers model."""
    has_adapter = "adapter_config.json" in names and any(name.startswith("adapter_model.") for name in names)
    if has_adapter:
        raise Refusal(
            f"{where} holds a PEFT adapter, such as LoRA, which is not supported. Merge it into its base model with "
            "`make merge ADAPTER=... OUT=...`, in a checkout of vllm-spyre-distro."
        )
    if "config.json" in names:
        return
    inner = sorted(name.removesuffix("/config.json") for name in names if name.endswith("/config.json"))
    if any(name.lower().endswith(".gguf") for name in names):
        raise Refusal(f"{where} holds GGUF files. {GGUF}")
    if "params.json" in names:
        raise Refusal(f"{where} has params.json and no config.json. Give the model's copy in transformers' format.")
    if "modules.json" in names:
        raise Refusal(f"{where} has modules.json and no config.json beside it. {checkpoint.SAVE_AGAIN}")
    if "snapshots" in names:
        raise Refusal(f"{where} is an entry of the hub's cache. Give one of the folders in {where}/snapshots.")
    if inner:
        raise Refusal(f"{where} has no config.json, but {where}/{inner[0]} has. Give the model's own folder.")


def wait_for(folder: Path, seconds: float) -> None:
    """KServe links a modelcar's folder into place after the server has started."""
    deadline = time.monotonic() + seconds
    while True:
        if os.path.isdir(folder) and not os.access(folder, os.R_OK | os.X_OK):
            raise Refusal(f"The model path {folder} may not be read by this user. Change its permissions.")
        names = checkpoint.file_names(folder) if os.path.isdir(folder) else []
        refuse_other_kinds(folder, names)
        if "config.json" in names:
            return
        if time.monotonic() >= deadline:
            lacks = "has no config.json" if os.path.isdir(folder) else "is not a folder"
            raise Refusal(
                f"The model path {folder} {lacks} after {seconds:g} s. "
                "Check the path or storageUri, or raise VLLM_SPYRE_MODEL_WAIT_SECONDS."
            )
        time.sleep(0.2)
