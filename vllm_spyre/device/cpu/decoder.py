"""A decoder on the CPU: the model of ibm-fms, with our attention and with its layers fused and packed."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import PreTrainedConfig

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.scheduling.geometry import Span
from vllm_spyre.core.scheduling.limits import Limits
from vllm_spyre.device.backend import Decoder, Heartbeat
from vllm_spyre.device.cpu import attention, layers
from vllm_spyre.device.cpu.loader import CpuLoader
from vllm_spyre.device.cpu.rope import Rotary
from vllm_spyre.device.cpu.threads import Threads
from vllm_spyre.device.models.image_embeds import Embed


class CpuDecoder(Decoder):
    def __init__(self, deployment: Deployment, config: PreTrainedConfig, limits: Limits, heartbeat: Heartbeat) -> None:
        model = self.model = CpuLoader(deployment, config).load()
        dtype = getattr(torch, deployment.dtype)
        self._heartbeat = heartbeat
        self._threads = Threads(adapt=deployment.settings.update_thread_config)
        body = model.base_model
        first = body.layers[0].attn
        self._heads = (first.nheads, first.kvheads, first.emb_kq_per_head)
        self._rotary = None
        if first.position_encoder:
            self._rotary = Rotary(config.get_text_config(), first.emb_kq_per_head, limits.max_model_len)
        self._cache = [attention.empty_cache(limits.blocks, *self._heads[1:], dtype) for _ in body.layers]
        self._head = layers.Linear(dtype, model.head)
        self._logits_divisor = getattr(model.config, "logits_scaling", 1)
        del model.head
        for name in ("embedding", "position_embedding"):  # the tables stay as narrow as they were stored
            if table := getattr(body, name, None):
                table.register_forward_hook(lambda _module, _ids, rows: rows.to(dtype))
        body.dec_norm = _norm(dtype, body.dec_norm)
        for block in body.layers:
            self._fuse(block, dtype)

    @property
    def embedding(self) -> torch.nn.Module:
        return self.model.base_model.embedding

    def warm_up(self, embed: Embed | None) -> None:
        """Kernels are generated at their first use."""
        self.run([Span([0, 0], [1], 0, 1, 1, decoding=False)], embed)
        self.run([Span([0, 0], [1], 1, 2, 1, decoding=True)], embed)

    @torch.inference_mode()
    def run(self, spans: Sequence[Span], embed: Embed | None) -> torch.Tensor:
        self._threads.adapt()
        tokens: list[int] = []
        places: list[int] = []
        wanted: list[int] = []
        for span in spans:
            tokens += span.tokens[span.start : span.end]
            places += range(span.start, span.end)
            wanted += range(len(tokens) - span.logits, len(tokens))
        inputs, positions = torch.tensor([tokens]), torch.tensor([places])
        if self._rotary:
            self._rotary.seek(positions)
        step = attention.Step(spans, *self._heads, self._heartbeat)
        inputs = embed(inputs, len(tokens)) if embed else inputs
        hidden, _ = self.model.base_model(
            inputs,
            position_ids=positions,
            past_key_value_states=self._cache,
            use_cache=True,
            attn_name=attention.NAME,
            step=step,
        )
        if not wanted:
            return torch.empty(0, 0)
        logits = self._head(hidden[0, wanted]).float()
        return logits if self._logits_divisor == 1 else logits.div_(self._logits_divisor)

    def _fuse(self, block: Any, dtype: torch.dtype) -> None:
        block.ln, block.ff_ln = _norm(dtype, block.ln), _norm(dtype, block.ff_ln)
        block.attn.position_encoder = self._rotary
        block.attn.in_proj = layers.Projections(dtype, block.attn.in_proj)
        block.attn.dense = layers.Linear(dtype, block.attn.dense)
        feed = block.ff_sub_layer
        if hasattr(feed, "wg"):
            feed.wg1_fused, feed.fused = layers.Linear(dtype, feed.wg, feed.w1), True
            del feed.wg, feed.w1
        else:
            feed.w1 = layers.Linear(dtype, feed.w1)
        feed.w2 = layers.Linear(dtype, feed.w2)


def _norm(dtype: torch.dtype, norm: Any) -> torch.nn.Module:
    return norm.to(dtype) if isinstance(norm, torch.nn.LayerNorm) else layers.RmsNorm(dtype, norm)
