"""An encoder on the CPU: all the texts of a step in one line, with no padding."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedConfig

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.device.backend import Encoder, Heartbeat
from vllm_spyre.device.cpu.layers import products
from vllm_spyre.device.cpu.layers.linear import packer
from vllm_spyre.device.cpu.threads import Threads
from vllm_spyre.device.models import encoder
from vllm_spyre.device.models.encoder import Text

PACKED = "vllm_spyre_packed"


class CpuEncoder(Encoder):
    def __init__(self, deployment: Deployment, config: PreTrainedConfig, heartbeat: Heartbeat) -> None:
        dtype = getattr(torch, deployment.dtype)
        self.model, self.classify = encoder.load(deployment, config, dtype, PACKED)
        for name, part in list(self.model.named_modules()):
            if isinstance(part, torch.nn.Linear):
                packed = torch.nn.Module()
                packed.forward = packer(deployment)(part)
                self.model.set_submodule(name, packed)
        self._inputs = encoder.Inputs(config)
        self._heartbeat = heartbeat
        self._threads = Threads(adapt=deployment.settings.update_thread_config)

    def warm_up(self) -> None:
        self.run([Text([self._inputs.pad_id])])

    @products.running()
    def run(self, texts: Sequence[Text]) -> tuple[torch.Tensor, int]:
        self._threads.adapt()
        rows = [self._inputs.of(text) for text in texts]
        inputs = {name: torch.tensor([[value for row in rows for value in row[name]]]) for name in rows[0]}
        bounds = list(pairwise(accumulate((len(text.tokens) for text in texts), initial=0)))
        output = self.model(**inputs, bounds=bounds, causal=self._inputs.causal, heartbeat=self._heartbeat)
        states = output.last_hidden_state[0]
        return states, len(states)


def _packed_attention(
    _module: Any,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    _mask: None,
    scaling: float,
    bounds: Sequence[tuple[int, int]],
    causal: bool,
    heartbeat: Heartbeat,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Each sequence attends to itself alone."""
    heartbeat()
    attend = partial(scaled_dot_product_attention, is_causal=causal, scale=scaling, enable_gqa=True)
    outputs = [attend(queries[:, :, a:b], keys[:, :, a:b], values[:, :, a:b]).transpose(1, 2) for a, b in bounds]
    return torch.cat(outputs, 1), None


AttentionInterface.register(PACKED, _packed_attention)
