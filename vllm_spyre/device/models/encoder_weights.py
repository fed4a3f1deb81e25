"""Hold a pooling model's weights to its config. transformers fills a missing one at random, and drops a spare one."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig
from transformers.core_model_loading import revert_weight_conversion

from vllm_spyre.core.models import checkpoint
from vllm_spyre.core.models.chain import Step
from vllm_spyre.device.models import encoder_class, weights

Shapes = Mapping[str, tuple[int, ...]]

OTHER_HEADS = (
    r"pooler|cls|(lm_|contact_)?head|decoder|(pre_|sop_)?classifier|score|qa_outputs|vocab_\w+"
    r"|(\w+_)?predictions|generator_lm_head"
)
OLDER_BUFFERS = r"position_ids|token_type_ids|inv_freq|(cos|sin)_cached"
OLDER_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


def verify(folder: Path, config: PreTrainedConfig, headers: checkpoint.Headers, steps: Sequence[Step]) -> None:
    """Refuse unless the model and each module have every weight, at its size, and no other. Reads only headers."""
    model = encoder_class.without_weights(config)
    stored = {_plain_name(model, name): shape for name, shape in _shapes(headers).items()}
    saved = revert_weight_conversion(model, model.state_dict())  # as save_pretrained() names them
    wanted = {_plain_name(model, name): tuple(weight.shape) for name, weight in saved.items()}
    if encoder_class.task(config) == "embed":  # which does not use the pooler
        wanted = {name: shape for name, shape in wanted.items() if not name.startswith("pooler.")}
    for pair in model.all_tied_weights_keys.items():  # either may be the one that is stored
        absent = [_plain_name(model, name) for name in pair if _plain_name(model, name) not in stored]
        if len(absent) == 1:
            wanted.pop(absent[0], None)

    spare = [rf"^({OTHER_HEADS})\.", rf"\.({OLDER_BUFFERS})$", *(model._keys_to_ignore_on_load_unexpected or ())]
    needed = {name: shape for name, shape in stored.items() if name in wanted or not re.search("|".join(spare), name)}
    _compare(folder, wanted, needed)
    for step in steps:
        _compare(folder / step.path, step.shapes(), _shapes(checkpoint.read_headers(folder / step.path)))


def _shapes(headers: checkpoint.Headers) -> Shapes:
    return {name: weight.shape for name, weight in headers.items()}


def _plain_name(model: Any, name: str) -> str:
    name = name.removeprefix(f"{model.base_model_prefix}.")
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
