"""Embedding and scoring models, as transformers builds them, and their inputs."""

import copy
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedConfig

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.models import families
from vllm_spyre.device.models import encoder_weights, weights

# Fields of a config that change how the states are computed or returned, and not what they are.
PLAIN_OUTPUT = {
    "return_dict": True,
    "use_cache": False,
    "output_attentions": False,
    "output_hidden_states": False,
    "chunk_size_feed_forward": 0,
}

Classifier = Callable[[torch.Tensor], torch.Tensor]  # [texts, hidden] of the first tokens -> [texts, labels]


class Text(NamedTuple):
    tokens: Sequence[int]
    second: tuple[int, int] | None = None  # the positions of token type 1, in a pair of texts

    def types(self) -> list[int]:
        start, end = self.second or (0, 0)
        return [int(start <= position < end) for position in range(len(self.tokens))]


class Inputs:
    """What a model is given for a text, before any padding."""

    def __init__(self, config: PreTrainedConfig) -> None:
        self.pad_id = config.pad_token_id or 0
        is_decoder = config.model_type not in families.ENCODERS or config.is_decoder
        self.causal = is_decoder and getattr(config, "is_causal", True)
        self._first_position = families.first_position(config.to_dict())
        self._typed = is_classifier(config) and config.type_vocab_size > 1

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


def is_classifier(config: PreTrainedConfig) -> bool:
    return config.architectures[0] in families.CLASSIFIERS


def load(
    deployment: Deployment, config: PreTrainedConfig, dtype: torch.dtype, attention: str
) -> tuple[Any, Classifier | None]:
    """The model's body and, if it has one, its classifier, which runs on the host in fp32."""
    config = copy.deepcopy(config)
    config.update(PLAIN_OUTPUT)
    classifies = is_classifier(config)
    kind = encoder_weights.model_class(config)
    options = {"dtype": dtype, "attn_implementation": attention}
    if deployment.random_weights:
        model = kind.from_config(config, **options)
    else:
        model, report = kind.from_pretrained(
            deployment.folder, config=config, use_safetensors=True, output_loading_info=True, **options
        )
        missing = [name for name in report["missing_keys"] if classifies or not name.startswith("pooler.")]
        weights.refuse_mismatch(deployment.folder, missing=missing)
    body = model.eval().requires_grad_(False).base_model
    pooler, body.pooler = getattr(body, "pooler", None), None
    if not classifies:
        return body, None
    head = torch.nn.Sequential(*filter(None, (pooler, model.classifier))).float()
    return body, lambda states: head(states.float().unsqueeze(1))
