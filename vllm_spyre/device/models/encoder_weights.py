"""Hold a pooling model's weights to its config. transformers fills a missing one at random, and drops a spare one."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoModelForSequenceClassification, PreTrainedConfig

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import checkpoint, families
from vllm_spyre.core.models.chain import Step
from vllm_spyre.device.models import weights

Shapes = Mapping[str, tuple[int, ...]]

MAY_BE_SPARE = re.compile(  # the heads of other tasks, and the buffers of older checkpoints
    r"^(pooler|cls|lm_head|classifier|score|qa_outputs)\.|\.(position_ids|token_type_ids|inv_freq|(cos|sin)_cached)$"
)
OLDER_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


def model_class(config: PreTrainedConfig) -> Any:
    return AutoModelForSequenceClassification if config.architectures[0] in families.CLASSIFIERS else AutoModel


def verify(folder: Path, config: PreTrainedConfig, headers: checkpoint.Headers, steps: Sequence[Step]) -> None:
    """Refuse unless the model and each module have every weight, at its size, and no other. Reads only headers."""
    kind = model_class(config)
    try:
        with torch.device("meta"):
            model = kind.from_config(copy.deepcopy(config))
    except (KeyError, ValueError, AssertionError) as error:
        raise Refusal(f"transformers cannot build the model in {folder / 'config.json'}: {error!r}.") from None
    if kind is AutoModel:
        model.pooler = None  # an embedder does not run it

    prefix = f"{model.base_model_prefix}."
    wanted = {name.removeprefix(prefix): tuple(weight.shape) for name, weight in model.state_dict().items()}
    stored = {_current_name(name.removeprefix(prefix)): shape for name, shape in _shapes(headers).items()}
    needed = {name: shape for name, shape in stored.items() if name in wanted or not MAY_BE_SPARE.search(name)}
    _compare(folder, wanted, needed)
    for step in steps:
        _compare(folder / step.path, step.shapes(), _shapes(checkpoint.read_headers(folder / step.path)))


def _shapes(headers: checkpoint.Headers) -> Shapes:
    return {name: weight.shape for name, weight in headers.items()}


def _current_name(name: str) -> str:
    for older, current in OLDER_NAMES.items():
        name = name.replace(older, current)
    return name


def _compare(folder: Path, wanted: Shapes, stored: Shapes) -> None:
    weights.refuse_mismatch(
        str(folder),
        missing=wanted.keys() - stored.keys(),
        unused=stored.keys() - wanted.keys(),
        resized=[name for name in wanted.keys() & stored.keys() if wanted[name] != stored[name]],
    )
