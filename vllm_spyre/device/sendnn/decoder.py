"""A decoder on a Spyre card: two graphs, one for a prefill chunk and one for a decode step."""

import random
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import fms.utils.spyre.paged  # noqa: F401  (registers the card's attention)
import numpy as np
import torch
import torch.fx.experimental._config as shapes_config
from transformers import PreTrainedConfig

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.geometry import PaddedInputs, Span
from vllm_spyre.core.scheduling.limits import BLOCK, Limits
from vllm_spyre.device import memory
from vllm_spyre.device.backend import Decoder
from vllm_spyre.device.models.image_embeds import Embed
from vllm_spyre.device.sendnn import runtime
from vllm_spyre.device.sendnn.loader import CardLoader

WARM_UP_TOKENS = 42
OPTIONS = {"sendnn.dynamic": True}


class CardDecoder(Decoder):
    def __init__(self, deployment: Deployment, config: PreTrainedConfig, limits: Limits) -> None:
        model = self.model = CardLoader(deployment, config).load()
        self.deployment = deployment
        self.limits = limits
        # ibm-fms has no FP8 attention with sinks. Such a model gets FP8 weights and an fp16 cache.
        self._fp8_cache = deployment.fp8 and not model.base_model.layers[0].attn.has_sinks
        if self._fp8_cache:
            import fms_mo.aiu_addons.fp8.fp8_attn  # noqa: F401  (registers the card's FP8 attention)
        self._graph: Callable[..., Any] = self._forward
        self._cache: list[tuple[Any, Any]] = []

    @property
    def embedding(self) -> torch.nn.Module:
        return self.model.base_model.embedding

    def warm_up(self, embed: Embed | None) -> None:
        # Block 1 throughout: a second row of the same request is the FP8 graph's usual filler.
        tokens = random.Random(0).choices(range(1, self.model.config.src_vocab_size), k=WARM_UP_TOKENS + 1)
        steps = (
            Span(tokens, [1], 0, WARM_UP_TOKENS, 1, decoding=False),
            Span(tokens, [1], WARM_UP_TOKENS, WARM_UP_TOKENS + 1, 1, decoding=True),
        )
        cached = self.deployment.settings.require_precompiled_decoders
        what = "the prefill and decode graphs" + (" from the compile cache" if cached else "")
        with runtime.starting(self.deployment):
            self._graph = runtime.compiled(
                self.deployment,
                self._forward,
                graphs=self.limits.max_model_len * 5 // 2,
                options=OPTIONS | {"guard_filter_fn": _on_inputs},
            )
            self._cache = self._placeholders()
            # Without the flag, the one row and one block of these calls would be compiled in as constants.
            symbolic_ones = shapes_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
            with runtime.compiling(self.deployment, what), symbolic_ones:
                for span in steps:
                    self._step([span], embed)
            for span in steps:  # loads the programs onto the card
                self.run([span], embed)
            self._cache = self._placeholders()

    def run(self, spans: Sequence[Span], embed: Embed | None) -> torch.Tensor:
        with runtime.serving(), torch.no_grad():
            return self._step(spans, embed)

    def _step(self, spans: Sequence[Span], embed: Embed | None) -> torch.Tensor:
        if spans[0].decoding:
            logits = self._call(geometry.decode_inputs(spans, self.limits.min_rows), embed, 0, decoding=True)
            return logits[: sum(span.logits for span in spans), 0]
        (span,) = spans
        stop = self.limits.chunk - (geometry.width(span.end) - span.end)
        logits = self._call(geometry.prefill_inputs(span, self.limits.chunk), embed, stop, decoding=False)
        return logits[0, geometry.prefill_logits(span)]

    def _call(self, padded: PaddedInputs, embed: Embed | None, stop: int, decoding: bool) -> torch.Tensor:
        tokens, positions, slots, table, tkv, left = (
            torch.from_numpy(np.array(getattr(padded, entry.name), np.int64)) for entry in fields(padded)
        )
        inputs = embed(tokens, stop) if embed else tokens
        for tensor in (inputs, positions, slots):
            _mark(tensor, 0 if decoding else 1)
        _mark(table, *((0, 1) if decoding else (1,)))
        if decoding:
            _mark(tkv, 0)
            _mark(left, 0)
        if self._fp8_cache:
            self._fit_scales(len(tokens), decoding)
        logits, self._cache = self._graph(
            inputs,
            position_ids=positions,
            mask=None,
            past_key_value_states=self._cache,
            use_cache=True,
            last_n_tokens=1 if decoding else BLOCK,
            current_tkv_mask=tkv,
            left_padded_prompt_mask=left,
            block_table=table,
            slot_mapping=slots,
            attn_name="spyre_paged_attn_fp8" if self._fp8_cache else "spyre_paged_attn",
        )
        return logits

    def _forward(self, inputs: torch.Tensor, **arguments: Any) -> tuple[torch.Tensor, Any]:
        logits, cache = self.model(inputs, **arguments)
        return logits.float(), cache  # on the card, which spares a lossy step through fp16

    def _placeholders(self) -> list[tuple[Any, Any]]:
        """The cache is on the card. These tensors only give the compiler its size."""
        attention = self.model.base_model.layers[0].attn
        shape = (self.limits.blocks, BLOCK, attention.kvheads, attention.emb_kq_per_head)

        def placeholder() -> torch.Tensor:
            if not self._fp8_cache:
                return memory.zeros(shape, torch.float16)
            from fms_mo.aiu_addons.fp8.fp8_utils import ScaledTensor

            return ScaledTensor(memory.zeros(shape, torch.float8_e4m3fn), torch.ones(1), True)

        return [(placeholder(), placeholder()) for _ in self.model.base_model.layers]

    def _fit_scales(self, rows: int, decoding: bool) -> None:
        """An FP8 cache has a scale for each row. All are 1, so any block reads the same from any row."""
        for pair in self._cache:
            for placeholder in pair:
                placeholder._scale = torch.ones(rows)
                if decoding:
                    _mark(placeholder._scale, 0)


def _on_inputs(guards: Sequence[Any]) -> list[bool]:
    """The model never changes, and checking that it has not costs a millisecond a step. Checks on inputs stay."""
    return [not guard.name.startswith("self.model") for guard in guards]


def _mark(tensor: torch.Tensor, *dynamic: int) -> None:
    for axis in range(tensor.dim()):
        (torch._dynamo.mark_dynamic if axis in dynamic else torch._dynamo.mark_static)(tensor, axis)
