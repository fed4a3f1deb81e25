"""The list of what a compile cache was built for, in the format that IBM's tools write."""

import json
from pathlib import Path
from typing import Any

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.families import Config

CATALOG, SINGLE = "pre_compiled_cache_catalog.json", "model_compile.log.json"
MEND = "Run `vllm-spyre precompile` with these flags, or set VLLM_SPYRE_REQUIRE_PRECOMPILED_DECODERS=0."


def describe(deployment: Deployment, model: Config) -> dict[str, str]:
    """What decides the graphs. A model's name does not: in a pod, every model is /mnt/models."""
    compiler = {name: value for name, value in deployment.card_variables().items() if name.startswith("VLLM_DT_")}
    sizes = "/".join(str(model[name]) for name in ("model_type", "num_hidden_layers", "hidden_size", "vocab_size"))
    return compiler | {
        "NUM_AIUS": str(deployment.ranks),
        "NUM_BLOCKS": str(getattr(deployment.limits, "blocks", 0)),
        "MODEL_SHAPE": sizes + ("/fp8" if deployment.fp8 else ""),
    }


def add(folder: Path, name: str, wanted: dict[str, str]) -> None:
    entries, entry = _entries(folder), {"data": {"MODEL_NAME": name} | wanted}
    if entry not in entries:
        draft = folder / f"{CATALOG}.new"
        draft.write_text(json.dumps([*entries, entry], indent=2) + "\n")
        draft.replace(folder / CATALOG)


def require(folder: str | None, wanted: dict[str, str]) -> None:
    """Refuse unless an entry agrees with `wanted` in every field that it records."""
    if not folder:
        raise Refusal(f"Only precompiled graphs are allowed, and TORCH_SENDNN_CACHE_DIR is not set. {MEND}")
    if not (entries := _entries(Path(folder))):
        raise Refusal(f"Only precompiled graphs are allowed, and {folder} has no {CATALOG}. {MEND}")
    differences = [
        [
            f"{name} is {data[name]} there and {value} here"
            for name, value in wanted.items()
            if _differs(data, name, value)
        ]
        for data in (entry["data"] for entry in entries)
    ]
    if nearest := min(differences, key=len):
        raise Refusal(f"The compile cache in {folder} was built for other limits: {'; '.join(nearest)}. {MEND}")


def _differs(data: dict[str, Any], name: str, value: str) -> bool:
    return str(data.get(name, value)).strip() != value


def _entries(folder: Path) -> list[dict[str, Any]]:
    file = next((folder / name for name in (CATALOG, SINGLE) if (folder / name).exists()), None)
    if file is None:
        return []
    try:
        found = json.loads(file.read_bytes())
        return [entry | {"data": dict(entry["data"])} for entry in (found if isinstance(found, list) else [found])]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise Refusal(f"{file} cannot be read ({error!r}). Restore it, or delete it and compile again.") from None
