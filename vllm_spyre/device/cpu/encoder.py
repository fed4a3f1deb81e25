"""An encoder of a family that we know: texts lie in one line, with no padding, and each attends to itself alone."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedConfig

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.device.backend import Encoder, Heartbeat
from vllm_spyre.device.cpu.lanes import Lanes
from vllm_spyre.device.cpu.layers import bert, products
from vllm_spyre.device.cpu.layers.linear import Pack, packer
from vllm_spyre.device.cpu.threads import Threads
from vllm_spyre.device.models import encoder
from vllm_spyre.device.models.encoder import Text

PACKED = "vllm_spyre_packed"


class CpuEncoder(Encoder):
    def __init__(self, deployment: Deployment, config: PreTrainedConfig, heartbeat: Heartbeat) -> None:
        body, self.classify = encoder.split(encoder.load(deployment, config, getattr(torch, deployment.dtype), PACKED))
        self._inputs = encoder.Inputs(config)
        kind = bert.Bert if config.model_type in bert.LAYOUTS else PackedModel
        self._model = kind(body, packer(deployment), self._inputs.causal, heartbeat)
        self._lanes = Lanes(torch.get_num_threads())
        self._threads = Threads(adapt=deployment.settings.update_thread_config)

    def warm_up(self) -> None:
        self.run([Text([self._inputs.pad_id])])

    def run(self, texts: Sequence[Text], first_only: bool = False) -> tuple[torch.Tensor, int]:
        self._threads.adapt()
        states = self._lanes.run(partial(self._states, first_only=first_only), texts)
        return torch.cat(states), sum(len(text.tokens) for text in texts)

    def _states(self, texts: Sequence[Text], first_only: bool) -> Sequence[torch.Tensor]:
        rows, lengths = [self._inputs.of(text) for text in texts], [len(text.tokens) for text in texts]
        inputs = {name: torch.tensor([[value for row in rows for value in row[name]]]) for name in rows[0]}
        with products.running():
            return self._model(inputs, lengths, first_only).split(1 if first_only else lengths)


class PackedModel:
    """transformers' own model, with our products and our attention."""

    def __init__(self, body: Any, pack: Pack, causal: bool, heartbeat: Heartbeat) -> None:
        for name, part in list(body.named_modules()):
            if isinstance(part, torch.nn.Linear):
                packed = torch.nn.Module()
                packed.forward = pack(part)
                body.set_submodule(name, packed)
        self._body = partial(body, causal=causal, heartbeat=heartbeat)

    def __call__(self, inputs: bert.Inputs, lengths: Sequence[int], first_only: bool) -> torch.Tensor:
        states = self._body(**inputs, lengths=lengths).last_hidden_state[0]
        return states[bert.firsts(lengths)] if first_only else states


def _packed_attention(
    _module: Any,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    _mask: None,
    scaling: float,
    lengths: Sequence[int],
    causal: bool,
    heartbeat: Heartbeat,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    heartbeat()
    texts = zip(*(part.split(lengths, 2) for part in (queries, keys, values)))
    return bert.attend(texts, sliding_window, is_causal=causal, scale=scaling, enable_gqa=True), None


AttentionInterface.register(PACKED, _packed_attention)
