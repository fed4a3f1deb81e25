"""Paged attention for the CPU, registered with ibm-fms: in place, batched, and with no padding.

A decode row reads the cache where it lies. Its scores and its output are both weighted sums of cache rows, which
`embedding_bag` computes from indices alone. For the scores to be one, each block of keys is stored transposed.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from fms.modules.attention import register_attention_op

from vllm_spyre.core.scheduling.geometry import Span, blocks_for, slot
from vllm_spyre.core.scheduling.limits import BLOCK
from vllm_spyre.device import memory

NAME = "vllm_spyre_cpu"
OFFSETS = np.arange(BLOCK, dtype=np.int32)
_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default


Attended = tuple[torch.Tensor, torch.Tensor | None]  # the output and, if asked for, the log of each softmax's sum


class Layer(NamedTuple):
    keys: torch.Tensor  # [block, head, size, offset]
    values: torch.Tensor  # [block, head, offset, size]
    new_keys: torch.Tensor  # [1, token, head, size], already stored
    new_values: torch.Tensor


def empty_cache(blocks: int, heads: int, size: int, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    return memory.zeros((blocks, heads, size, BLOCK), dtype), memory.zeros((blocks, heads, BLOCK, size), dtype)


def _weighted_sums(table: torch.Tensor, indices: torch.Tensor, starts: torch.Tensor, weights: torch.Tensor) -> Any:
    return torch.embedding_bag(table, indices, starts, False, 0, False, weights.view(-1), False, None)[0]


class Rows:
    """Decode rows, as a list of segments: one for each row, query head and block."""

    def __init__(self, spans: Sequence[Span], heads: int, kv_heads: int, size: int) -> None:
        rows = [(span.blocks[: at // BLOCK + 1], at) for span in spans for at in range(span.start, span.end)]
        self.count = len(rows)
        self.columns = max(len(blocks) for blocks, _ in rows)
        self._last = np.array([position for _, position in rows], np.int32)  # [rows]
        table = np.full((self.count, self.columns), -1, np.int32)  # each row's blocks, then -1
        for row, (blocks, _) in enumerate(rows):
            table[row, : len(blocks)] = blocks

        # The scores are a grid of [rows x heads, columns]. Each cell that has a block is a segment.
        has_block = np.repeat(table >= 0, heads, axis=0)
        cells = np.flatnonzero(has_block).astype(np.int32)  # [segments], as is all that follows from it
        query, column = np.divmod(cells, self.columns)
        row_index, head = np.divmod(query, heads)
        kv_head = head // (heads // kv_heads)
        self._live = None if has_block.all() else torch.from_numpy(cells).long()
        self._query = torch.from_numpy(query)

        # A page is one head's part of one block: `size` rows of the keys' table, and BLOCK rows of the values'.
        page = (table[row_index, column] * kv_heads + kv_head)[:, None]  # [segments, 1]
        key_rows = page * size + np.arange(size, dtype=np.int32)  # [segments, size]
        self._key_rows = torch.from_numpy(key_rows).view(-1)
        self._key_starts = torch.arange(len(cells), dtype=torch.int32) * size  # one sum for each segment

        # Slots past a row's end may hold anything, and 0 x NaN is NaN: read the block's first slot in their place.
        is_written = column[:, None] * BLOCK + OFFSETS <= self._last[row_index, None]  # [segments, BLOCK]
        value_rows = page * BLOCK + np.where(is_written, OFFSETS, 0)
        first_segments = np.flatnonzero(column == 0).astype(np.int32)
        self._value_rows = torch.from_numpy(value_rows).view(-1)
        self._value_starts = torch.from_numpy(first_segments * BLOCK)  # one sum for each row and head
        self._hidden: dict[int, torch.Tensor] = {}

    def attend(self, queries: torch.Tensor, layer: Layer, scale: float, window: int, total: bool) -> Attended:
        count, heads, size = queries.shape
        weights = (queries * scale).view(-1, size).index_select(0, self._query)
        scores = _weighted_sums(layer.keys.view(-1, BLOCK), self._key_rows, self._key_starts, weights)
        if self._live is not None:
            scores = scores.new_empty(count * heads * self.columns, BLOCK).index_copy_(0, self._live, scores)
        scores = scores.view(count, heads, -1).masked_fill_(self._mask(window), -torch.inf)
        weights = scores.softmax(-1)
        if self._live is not None:
            weights = weights.view(-1, BLOCK).index_select(0, self._live)
        output = _weighted_sums(layer.values.view(-1, size), self._value_rows, self._value_starts, weights)
        return output.view(count, heads, size), scores.logsumexp(-1) if total else None

    def _mask(self, window: int) -> torch.Tensor:
        if window not in self._hidden:
            self._hidden[window] = _hidden(torch.from_numpy(self._last), self.columns * BLOCK, window).unsqueeze(1)
        return self._hidden[window]


class Chunk:
    """Part of a prompt. It has enough queries to repay one copy of its past."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.count = span.end - span.start
        self._past = torch.tensor(span.blocks[: blocks_for(span.start)], dtype=torch.int64)
        self._masks: dict[int, torch.Tensor] = {}

    def attend(self, queries: torch.Tensor, layer: Layer, scale: float, window: int, total: bool) -> Attended:
        queries = queries.transpose(0, 1).unsqueeze(0)
        own = [part[:, -self.count :].transpose(1, 2) for part in (layer.new_keys, layer.new_values)]
        if 0 < window < self.span.end:
            whole = [torch.cat(parts, 2) for parts in zip(self._gather(layer), own)]
            output, sums = _flash(queries, *whole, attn_mask=self._mask(window, queries.dtype), scale=scale)
        else:
            output, sums = _flash(queries, *own, is_causal=True, scale=scale)
            if self.span.start:
                # The past needs no mask, so the heads that share its keys can go as one long run of queries.
                folded = queries.reshape(1, own[0].shape[1], -1, queries.shape[-1])
                past, past_sums = _flash(folded, *self._gather(layer), scale=scale)
                past, past_sums = past.reshape(output.shape), past_sums.reshape(sums.shape)
                output = output.lerp_(past, (past_sums - sums).sigmoid_().unsqueeze(-1).to(output.dtype))
                sums = torch.logaddexp(sums, past_sums)
        return output[0].transpose(0, 1), sums[0].T if total else None

    def _gather(self, layer: Layer) -> list[torch.Tensor]:
        """The past's keys and values, as [1, head, position, size]."""
        # Select first: index_select on a transposed view copies the whole cache.
        keys = layer.keys.index_select(0, self._past).permute(1, 0, 3, 2).contiguous()
        values = layer.values.index_select(0, self._past).transpose(0, 1)
        return [part.flatten(1, 2)[None, :, : self.span.start] for part in (keys, values)]

    def _mask(self, window: int, dtype: torch.dtype) -> torch.Tensor:
        if window not in self._masks:
            hidden = _hidden(torch.arange(self.span.start, self.span.end), self.span.end, window)
            self._masks[window] = torch.zeros(hidden.shape, dtype=dtype).masked_fill_(hidden, -torch.inf)
        return self._masks[window]


def _hidden(positions: torch.Tensor, slots: int, window: int) -> torch.Tensor:
    """[queries, slots]: what lies ahead of each query or, with a window, too far behind."""
    behind = positions.unsqueeze(1) - torch.arange(slots)
    return (behind < 0) | (behind >= window) if window else behind < 0


class Step:
    """What all layers share of one step. Its tokens lie in one line: decode rows, then at most one chunk."""

    def __init__(self, spans: Sequence[Span], heads: int, kv_heads: int, size: int, beat: Callable[[], None]) -> None:
        self.beat = beat
        rows = [span for span in spans if span.decoding]
        self.parts: list[Rows | Chunk] = [Rows(rows, heads, kv_heads, size)] if rows else []
        self.parts += [Chunk(span) for span in spans if not span.decoding]
        slots = [slot(span.blocks, position) for span in spans for position in range(span.start, span.end)]
        block, offset = np.divmod(np.array(slots)[:, None], BLOCK)
        page = block * kv_heads + np.arange(kv_heads)
        self.value_rows = torch.from_numpy(page * BLOCK + offset).view(-1)
        self.key_places = torch.from_numpy((page * size * BLOCK + offset)[..., None] + np.arange(size) * BLOCK)


def _store(keys: torch.Tensor, values: torch.Tensor, *cache: torch.Tensor, step: Step, **_: Any) -> tuple:
    """ibm-fms hands the first two results to `_attend`, and keeps the others as the cache."""
    step.beat()  # a chunk of a large model can take minutes, and is not a frozen engine
    size = values.shape[-1]
    # Not scatter_, which in bf16 converts the whole cache to fp32 and back.
    cache[0].view(-1).index_put_((step.key_places.view(-1),), keys.reshape(-1))
    cache[1].view(-1, size).index_copy_(0, step.value_rows, values.reshape(-1, size))
    return Layer(cache[0], cache[1], keys, values), None, *cache


def _attend(
    queries: torch.Tensor,
    layer: Layer,
    _values: None,
    _heads: int,
    _kv_heads: int,
    _dropout: float,
    scale: float | None,
    step: Step,
    sinks: torch.Tensor | None = None,
    sliding_window: int = 0,
    **_: Any,
) -> torch.Tensor:
    scale = queries.shape[-1] ** -0.5 if scale is None else scale
    outputs, start = [], 0
    for part in step.parts:
        own = queries[0, start : start + part.count]  # [tokens, heads, size]
        start += part.count
        output, sums = part.attend(own, layer, scale, sliding_window, sinks is not None)
        if sinks is not None and sums is not None:  # a sink takes a share of the weight and adds no value
            output = output * (sums - sinks).sigmoid_().unsqueeze(-1).to(output.dtype)
        outputs.append(output)
    return torch.cat(outputs) if outputs[1:] else outputs[0].contiguous()


register_attention_op(NAME, _store, _attend)
