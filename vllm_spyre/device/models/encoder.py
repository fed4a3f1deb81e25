"""Embedding and scoring models, as transformers builds them, and their inputs."""

import copy
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedConfig

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.models import encoders
from vllm_spyre.device.models import encoder_class, weights

# Fields of a config that change how the states are computed or returned, and not what they are.
PLAIN_OUTPUT = {
    "return_dict": True,
    "use_cache": False,
    "output_attentions": False,
    "output_hidden_states": False,
    "chunk_size_feed_forward": 0,
}

Classifier = Callable[[torch.Tensor], torch.Tensor]  # [rows, hidden] -> [rows, labels]


class Text(NamedTuple):
    tokens: Sequence[int]
    second: tuple[int, int] | None = None  # the positions of token type 1, in a pair of texts

    def types(self) -> list[int]:
        start, end = self.second or (0, 0)
        return [int(start <= position < end) for position in range(len(self.tokens))]


class Inputs:
    """What a model is given for a text, before any padding."""

    def __init__(self, config: PreTrainedConfig) -> None:
        self.pad_id = getattr(config, "pad_token_id", None) or 0
        if encoders.is_encoder(config.to_dict()):
            self.causal = config.model_type in encoders.BERTS and config.is_decoder  # the others ignore that
        else:
            self.causal = True
        self.causal &= getattr(config, "is_causal", True)
        self._first_position = encoders.first_position(config.to_dict())
        self._typed = encoder_class.task(config) == "classify" and getattr(config, "type_vocab_size", 0) > 1

    def of(self, text: Text) -> dict[str, Sequence[int]]:
        columns = {"input_ids": text.tokens, "position_ids": self._positions(text.tokens)}
        if self._typed:
            columns["token_type_ids"] = text.types()
        return columns

    def _positions(self, tokens: Sequence[int]) -> Sequence[int]:
        first = self._first_position
        if not first or self.pad_id not in tokens:
            return range(first, first + len(tokens))
        following = count(first)  # RoBERTa does not count a pad token, even inside a text
        return [self.pad_id if token == self.pad_id else next(following) for token in tokens]


def load(deployment: Deployment, config: PreTrainedConfig, dtype: torch.dtype, attention: str | None) -> Any:
    """The whole model, with its head. With no `attention`, transformers chooses."""
    config = copy.deepcopy(config)
    config.update(PLAIN_OUTPUT)
    kind, options = encoder_class.auto_class(config), {"dtype": dtype, "attn_implementation": attention}
    if deployment.random_weights:
        model = kind.from_config(config, **options)
    else:
        model, report = kind.from_pretrained(
            deployment.folder, config=config, use_safetensors=True, output_loading_info=True, **options
        )
        embeds = encoder_class.task(config) == "embed"
        missing = [name for name in report["missing_keys"] if not (embeds and name.startswith("pooler."))]
        weights.refuse_mismatch(deployment.folder, missing=missing)
    return model.eval().requires_grad_(False)


def split(model: Any) -> tuple[Any, Classifier | None]:
    """The body of a family that we know and, if it has one, its classifier, which runs on the host in fp32."""
    body = model.base_model
    pooler, body.pooler = getattr(body, "pooler", None), None
    if body is model:
        return body, None
    if hasattr(model, "pre_classifier"):  # DistilBERT's
        pooler = torch.nn.Sequential(model.pre_classifier, torch.nn.ReLU())
    parts = (pooler, getattr(model, "head", None), model.classifier)
    head = torch.nn.Sequential(*filter(None, parts)).float()
    return body, lambda states: head(states.float().unsqueeze(1)).flatten(1)  # each row as a text of one token
