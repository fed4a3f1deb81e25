"""A cache of compiled graphs, and its index of what it was built for, in the format that IBM's tools write."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vllm_spyre.core.config import settings
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models.families import Config
from vllm_spyre.device.sendnn import environment

COMPILE_ONLY = "sendnn_compile_only"  # the back end that fills a cache
INDEX, SINGLE = "pre_compiled_cache_catalog.json", "model_compile.log.json"
IBM_FIELDS = ("MODEL_NAME", "NUM_AIUS", "VLLM_DT_MAX_CONTEXT_LEN", "VLLM_DT_MAX_BATCH_SIZE")
FIX = "Run `vllm-spyre precompile` with these flags, or set VLLM_SPYRE_REQUIRE_PRECOMPILED_DECODERS=0."

Fields = Mapping[str, int | str]


def prepare_to_fill() -> None:
    """Set the environment for `vllm-spyre precompile`."""
    folder = settings.read(os.environ).cache_dir
    usual = environment.USUAL_CACHE_DIR
    # If we made the usual one, it would go with the container.
    if not folder and not os.path.isdir(usual):
        raise Refusal(f"Set TORCH_SENDNN_CACHE_DIR to the folder that precompile should fill, or mount one at {usual}.")
    folder = folder or usual
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise Refusal(f"TORCH_SENDNN_CACHE_DIR cannot be made ({error}). Point it at a volume.") from None
    os.environ.update(TORCH_SENDNN_CACHE_ENABLE="1", TORCH_SENDNN_CACHE_DIR=folder)
    for prefix in settings.PREFIXES:
        os.environ[f"{prefix}DYNAMO_BACKEND"] = COMPILE_ONLY
        os.environ[f"{prefix}REQUIRE_PRECOMPILED_DECODERS"] = "0"


def describe(deployment: Deployment, model: Config) -> Fields:
    """What decides the graphs. A model's name does not: in a pod, every model is /mnt/models."""
    variables = environment.required(deployment)
    compiler = {name: int(value) for name, value in variables.items() if name.startswith("VLLM_DT_")}
    sizes = "/".join(str(model[name]) for name in ("model_type", "num_hidden_layers", "hidden_size", "vocab_size"))
    return {
        **compiler,
        "NUM_AIUS": deployment.ranks,
        "NUM_BLOCKS": getattr(deployment.limits, "blocks", 0),
        "MODEL_SHAPE": sizes + ("/fp8" if deployment.fp8 else ""),
    }


def add(folder: Path, name: str, wanted: Fields) -> None:
    entry = {"data": {"MODEL_NAME": name, **wanted}}
    with _locked(folder):
        entries = _entries(folder)
        if entry not in entries:
            draft = folder / f"{INDEX}.new"
            draft.write_text(json.dumps([*entries, entry], indent=2) + "\n")
            draft.replace(folder / INDEX)  # readers take no lock


def require(folder: str | None, wanted: Fields) -> None:
    """Refuse unless an entry has all of IBM's fields, and agrees with `wanted` in every field that it records."""
    folder = folder or environment.USUAL_CACHE_DIR
    entries = _entries(Path(folder))
    if not entries:
        raise Refusal(
            f"Only precompiled graphs are allowed, and {folder} has no {INDEX}. Mount the folder that has them there, "
            f"or name it in TORCH_SENDNN_CACHE_DIR. If you have none: {FIX}"
        )
    nearest = min((_differences(entry["data"], wanted) for entry in entries), key=len)
    if nearest:
        raise Refusal(f"The compile cache in {folder} was built for other limits: {'; '.join(nearest)}. {FIX}")


def _differences(recorded: Fields, wanted: Fields) -> list[str]:
    found = [f"{name} is not recorded there" for name in IBM_FIELDS if name not in recorded]
    for name, value in wanted.items():
        # A number may be stored as a string.
        if name in recorded and str(recorded[name]).strip() != str(value):
            found.append(f"{name} is {recorded[name]} there and {value} here")
    return found


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Several pods may fill one volume. NFS shares the lock of a file, and not that of a folder."""
    path = folder / f"{INDEX}.lock"
    with path.open("a") as lock:
        with suppress(PermissionError):  # each pod may have its own user, and only the first can do this
            path.chmod(0o666)
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _entries(folder: Path) -> list[dict[str, Any]]:
    file = next((folder / name for name in (INDEX, SINGLE) if (folder / name).exists()), None)
    if file is None:
        return []
    try:
        found = json.loads(file.read_bytes())
        return [entry | {"data": dict(entry["data"])} for entry in (found if isinstance(found, list) else [found])]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise Refusal(f"{file} cannot be read ({error!r}). Restore it, or delete it and compile again.") from None
