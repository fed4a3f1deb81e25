"""Embedding and scoring models: fixed shapes on a card, packed sequences with no padding on the CPU."""

import copy
import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, count, pairwise
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedConfig

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.models import families
from vllm_spyre.core.scheduling import packing
from vllm_spyre.core.scheduling.limits import PoolLimits, Shape
from vllm_spyre.device.cpu import layers
from vllm_spyre.device.models import encoder_weights, loader
from vllm_spyre.device.sendnn import runtime

PACKED = "vllm_spyre_packed"
# Fields of a config that change how the states are computed or returned, and not what they are.
PLAIN_OUTPUT = {
    "return_dict": True,
    "use_cache": False,
    "output_attentions": False,
    "output_hidden_states": False,
    "chunk_size_feed_forward": 0,
}


class Text(NamedTuple):
    tokens: Sequence[int]
    second: tuple[int, int] | None = None  # the positions of token type 1, in a pair of texts

    def types(self) -> list[int]:
        start, end = self.second or (0, 0)
        return [int(start <= position < end) for position in range(len(self.tokens))]


class Encoder:
    """`run` returns the hidden states of all its texts, end to end."""

    def __init__(
        self, deployment: Deployment, config: PreTrainedConfig, limits: PoolLimits, beat: Callable[[], None]
    ) -> None:
        self._beat = beat
        self.deployment = deployment
        self.limits = limits
        self.classify: Callable[[torch.Tensor], torch.Tensor] | None = None  # first tokens' states -> logits
        self._first = families.first_position(config.to_dict())
        self._pad = config.pad_token_id or 0
        decoder = config.model_type not in families.ENCODERS
        self._causal = (decoder or config.is_decoder) and getattr(config, "is_causal", True)
        self._from_fms = decoder and deployment.on_card
        self._typed = False
        if self._from_fms:
            self.model = loader.load_decoder(deployment, config, headless=True).base_model
        else:
            self.model = self._load(config)
        self._graph = self.model

    def _load(self, config: PreTrainedConfig) -> Any:
        config = copy.deepcopy(config)
        config.update(PLAIN_OUTPUT)
        classifier = config.architectures[0] in families.CLASSIFIERS
        kind = encoder_weights.model_class(config)
        dtype = torch.float32 if classifier and self.deployment.on_card else getattr(torch, self.deployment.dtype)
        options = {"dtype": dtype, "attn_implementation": "eager" if self.deployment.on_card else PACKED}
        if self.deployment.random_weights:
            model = kind.from_config(config, **options)
        else:
            model, report = kind.from_pretrained(
                self.deployment.folder, config=config, use_safetensors=True, output_loading_info=True, **options
            )
            missing = [name for name in report["missing_keys"] if classifier or not name.startswith("pooler.")]
            loader.refuse_mismatch(self.deployment.folder, missing=missing)
        body = model.eval().requires_grad_(False).base_model
        pooler, body.pooler = getattr(body, "pooler", None), None
        if classifier:  # on the host
            head = torch.nn.Sequential(*filter(None, (pooler, model.classifier))).float()
            self.classify, self._typed = lambda states: head(states.float().unsqueeze(1)), config.type_vocab_size > 1
        if not self.deployment.on_card:
            for name, part in list(body.named_modules()):
                if isinstance(part, torch.nn.Linear):
                    body.set_submodule(name, layers.Linear(dtype, part))
        return body

    def warm_up(self) -> None:
        if not self.deployment.on_card:
            self.run([Text([self._pad])])
            return
        with runtime.starting(self.deployment):
            self._graph = runtime.compiled(self.deployment, self.model, graphs=len(self.limits.shapes), dynamic=False)
            for shape in self.limits.shapes:
                # An input of zeros has been seen to hang a card.
                tokens = random.Random(0).choices(range(1, 100), k=min(shape.length, self.limits.max_model_len))
                with runtime.compiling(self.deployment):
                    self._padded([Text(tokens)] * shape.batch, shape)
                self._padded([Text(tokens)] * shape.batch, shape)

    def run(self, texts: Sequence[Text]) -> tuple[torch.Tensor, int]:
        """Also returns the slots that the step took."""
        lengths = [len(text.tokens) for text in texts]
        if not self.deployment.on_card:
            return self._packed(texts, lengths), sum(lengths)
        shape = packing.cheapest(self.limits.shapes, lengths)
        with runtime.serving(), torch.no_grad():
            states = self._padded(texts, shape)
        return torch.cat([row[-length:] for row, length in zip(states, lengths)]), shape.batch * shape.length

    def _columns(self, text: Text) -> dict[str, Sequence[int]]:
        columns = {"input_ids": text.tokens, "position_ids": self._positions(text.tokens)}
        return columns | ({"token_type_ids": text.types()} if self._typed else {})

    def _positions(self, tokens: Sequence[int]) -> Sequence[int]:
        if not self._first or self._pad not in tokens:
            return range(self._first, self._first + len(tokens))
        following = count(self._first)  # RoBERTa does not count a pad token, even inside a text
        return [self._pad if token == self._pad else next(following) for token in tokens]

    @torch.inference_mode()
    def _packed(self, texts: Sequence[Text], lengths: Sequence[int]) -> torch.Tensor:
        rows = [self._columns(text) for text in texts]
        inputs = {name: torch.tensor([[value for row in rows for value in row[name]]]) for name in rows[0]}
        bounds = list(pairwise(accumulate(lengths, initial=0)))
        return self.model(**inputs, bounds=bounds, causal=self._causal, beat=self._beat).last_hidden_state[0]

    def _padded(self, texts: Sequence[Text], shape: Shape) -> torch.Tensor:
        """Texts are padded on the left. Filler rows attend to themselves, since an empty mask gives NaN."""
        inputs = {name: torch.zeros(shape, dtype=torch.int64) for name in self._columns(texts[0])}
        mask = torch.ones(shape, dtype=torch.int64)
        for row, text in enumerate(texts):
            padding = shape.length - len(text.tokens)
            inputs["input_ids"][row, :padding], mask[row, :padding] = self._pad, 0
            for name, values in self._columns(text).items():
                inputs[name][row, padding:] = torch.tensor(values)
        if self._from_fms:
            visible = mask.unsqueeze(2) == mask.unsqueeze(1)  # [batch, query, key]; padding sees padding
            mask = torch.where(visible.tril() if self._causal else visible, 0.0, -torch.inf)
        for tensor in (*inputs.values(), mask):
            torch._dynamo.mark_static(tensor)
        if self._from_fms:
            return self._graph(inputs["input_ids"], position_ids=inputs["position_ids"], mask=mask)[0]
        return self._graph(**inputs, attention_mask=mask).last_hidden_state


def _packed_attention(
    _module: Any,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    _mask: None,
    scaling: float,
    bounds: Sequence[tuple[int, int]],
    causal: bool,
    beat: Callable[[], None],
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Each sequence attends to itself alone."""
    beat()
    attend = partial(scaled_dot_product_attention, is_causal=causal, scale=scaling, enable_gqa=True)
    outputs = [attend(queries[:, :, a:b], keys[:, :, a:b], values[:, :, a:b]).transpose(1, 2) for a, b in bounds]
    return torch.cat(outputs, 1), None


AttentionInterface.register(PACKED, _packed_attention)
