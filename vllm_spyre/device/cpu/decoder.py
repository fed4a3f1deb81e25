"""A decoder on the CPU: the weights of ibm-fms's model, packed, and run by our own layers."""

from collections.abc import Sequence

import torch
from transformers import PreTrainedConfig

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.scheduling.geometry import Span
from vllm_spyre.core.scheduling.limits import Limits
from vllm_spyre.device.backend import Decoder, Heartbeat
from vllm_spyre.device.cpu.layers import attention, norms, products, rope
from vllm_spyre.device.cpu.layers.block import Block
from vllm_spyre.device.cpu.layers.linear import packer
from vllm_spyre.device.cpu.loader import CpuLoader
from vllm_spyre.device.cpu.threads import Threads
from vllm_spyre.device.models.image_embeds import Embed


class CpuDecoder(Decoder):
    def __init__(self, deployment: Deployment, config: PreTrainedConfig, limits: Limits, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._threads = Threads(adapt=deployment.settings.update_thread_config)
        dtype = self._dtype = getattr(torch, deployment.dtype)
        model = CpuLoader(deployment, config).load()
        body, pack = model.base_model, packer(deployment)

        self._blocks = []
        while body.layers:  # each stored layer is freed once it is packed
            self._threads.adapt()
            self._blocks.append(Block(body.layers.pop(0), pack, dtype, limits.blocks, deployment.ranks))
        first = self._blocks[0]
        self._heads = first.heads
        self._factors = rope.Factors(
            config.get_text_config(), first.heads, first.scale, limits.max_model_len, first.rotary
        )

        self._embedding = body.embedding  # it stays as narrow as it was stored
        self._embedding.register_forward_hook(lambda _module, _ids, rows: rows.to(dtype))
        self._position_embedding = getattr(body, "position_embedding", None)
        self._embedding_multiplier = getattr(model.config, "embedding_multiplier", 1)
        self._norm = norms.of_module(dtype, body.dec_norm)
        self._head = pack(model.head)
        self._logits_divisor = getattr(model.config, "logits_scaling", 1)

    @property
    def embedding(self) -> torch.nn.Module:
        return self._embedding

    def warm_up(self, embed: Embed | None) -> None:
        """Kernels are generated at their first use."""
        self.run([Span([0, 0], [1], 0, 1, 1, decoding=False)], embed)
        self.run([Span([0, 0], [1], 1, 2, 1, decoding=True)], embed)

    @products.running()
    def run(self, spans: Sequence[Span], embed: Embed | None) -> torch.Tensor:
        tokens: list[int] = []
        places: list[int] = []
        wanted: list[int] = []
        for span in spans:
            tokens += span.tokens[span.start : span.end]
            places += range(span.start, span.end)
            wanted += range(len(tokens) - span.logits, len(tokens))
        positions = torch.tensor(places)
        hidden = self._embed(tokens, positions, embed)
        step = attention.Step(spans, self._heads, self._factors.at(positions), self._dtype)

        *blocks, last = self._blocks
        for block in blocks:
            self._heartbeat()  # a chunk of a large model can take minutes, and is not a frozen engine
            self._threads.adapt()
            block.store(hidden, step)
            block.update(hidden, block.attend(step))

        # Past the last layer's keys and values, only the tokens that need logits matter.
        self._heartbeat()
        last.store(hidden, step)
        if not wanted:
            return torch.empty(0, 0)
        hidden = hidden[wanted]
        last.update(hidden, last.attend(step)[wanted])
        logits = self._head(self._norm(hidden)).float()
        return logits if self._logits_divisor == 1 else logits.div_(self._logits_divisor)

    def _embed(self, tokens: list[int], positions: torch.Tensor, embed: Embed | None) -> torch.Tensor:
        ids = torch.tensor([tokens])
        hidden = (embed(ids, len(tokens)) if embed else self._embedding(ids))[0] * self._embedding_multiplier
        if self._position_embedding:
            hidden += self._position_embedding(positions)
        return hidden
