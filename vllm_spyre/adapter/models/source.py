"""Find a model's files, on disk or on the hub."""

import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import list_repo_files, snapshot_download
from huggingface_hub.utils import tqdm
from vllm.engine.arg_utils import EngineArgs

from vllm_spyre.core import phases
from vllm_spyre.core.config.settings import Settings
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import chain, checkpoint, locations

MODELCAR_WAIT_S, WAIT_S = 300, 10


@dataclass(frozen=True)
class Source:
    model: str  # as vLLM is to be given it
    folder: Path  # for a model on the hub, it has the configs alone until the weights are fetched
    names: list[str]  # of the model's files, fetched or not
    on_hub: bool


class _NoBar(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})


def locate(args: EngineArgs, settings: Settings) -> Source:
    if folder := locations.local_folder(args.model):
        usual = MODELCAR_WAIT_S if os.environ.get("MODEL_INIT_MODE") == "async" else WAIT_S
        seconds = usual if settings.model_wait_seconds is None else settings.model_wait_seconds
        with nullcontext() if os.path.exists(folder) else phases.phase(f"Waiting up to {seconds} s for {folder}"):
            locations.wait_for(folder, seconds)
        return Source(os.path.expanduser(args.model), folder.absolute(), checkpoint.file_names(folder), on_hub=False)

    folder = _download(args, ["config.json", *chain.FILES], progress=False)
    names = checkpoint.file_names(folder)
    with suppress(Exception):  # with the hub out of reach, the files in the cache are all that there is
        names = list_repo_files(args.model, revision=args.revision, token=args.hf_token)
    locations.refuse_other_kinds(args.model, names)
    if "config.json" not in names:
        raise Refusal(f"{args.model} has no config.json, so it is no model in transformers' format.")
    return Source(args.model, folder, names, on_hub=True)


def require_weights(source: Source, modules: Sequence[str]) -> None:
    """Judge by the files' names alone. `modules` are the subfolders that must have weights too."""
    checkpoint.require_safetensors(source.model, source.names)
    for module in modules:
        inside = [name.removeprefix(f"{module}/") for name in source.names if name.startswith(f"{module}/")]
        checkpoint.require_safetensors(f"{source.model}/{module}", inside)


def fetch_weights(args: EngineArgs, source: Source, modules: Sequence[str]) -> None:
    """Fetch the files that will be read, and no second copy of the weights."""
    _fetch(args, source, [checkpoint.WHOLE, checkpoint.INDEX, *(f"{module}/{checkpoint.WHOLE}" for module in modules)])
    if checkpoint.WHOLE not in source.names:
        _fetch(args, source, checkpoint.weight_files(source.folder))


def _fetch(args: EngineArgs, source: Source, names: list[str]) -> None:
    """With every file in the cache, the hub's client would still leave empty progress bars on a terminal."""
    if any(name in source.names and not (source.folder / name).exists() for name in names):
        _download(args, names)


def _download(args: EngineArgs, patterns: list[str], progress: bool = True) -> Path:
    try:
        return Path(
            snapshot_download(
                args.model,
                revision=args.revision,
                cache_dir=args.download_dir,
                token=args.hf_token,
                allow_patterns=patterns,
                tqdm_class=None if progress else _NoBar,
            )
        )
    except Exception as error:  # the hub's client raises those of its transport too
        raise Refusal(
            f"{args.model} is no local folder, and the hub did not supply it ({first_line(error)}). "
            "Check the name, the network, HF_TOKEN and HF_HUB_OFFLINE, or give the path of a folder."
        ) from None


def first_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # pydantic starts with a count of its errors, and ends each with the whole input.
    return next((line for line in lines if "validation error" not in line), repr(error)).split(" [type=")[0]
