"""Paged attention: in place, batched, and with no padding. All that the layers share is prepared once for a step.

A decode row reads the cache where it lies. Its scores and its output are both weighted sums of cache rows, which
`embedding_bag` computes from indices alone. For the scores to be one, each block of keys is stored transposed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from vllm_spyre.core.scheduling.geometry import Span, blocks_for, slot
from vllm_spyre.core.scheduling.limits import BLOCK
from vllm_spyre.device import memory
from vllm_spyre.device.cpu.layers import tiles

OFFSETS = np.arange(BLOCK, dtype=np.int32)
_flash = torch._scaled_dot_product_flash_attention_for_cpu

Attended = tuple[torch.Tensor, torch.Tensor | None]  # [tokens, heads x size], and the log of each softmax's sum


class Heads(NamedTuple):
    """Of one rank. A token's projections lie in one line: its queries, keys, then values."""

    queries: int
    kv: int
    size: int

    @property
    def all(self) -> int:
        return self.queries + 2 * self.kv


class Layer:
    """One layer's cache, and how that layer attends."""

    def __init__(self, blocks: int, heads: Heads, dtype: torch.dtype, window: int, sinks: torch.Tensor | None) -> None:
        # In small pages, the faults of the first writes cost more than the writes.
        self.keys = memory.zeros((blocks, heads.kv, heads.size, BLOCK), dtype, huge_pages=True)
        self.values = memory.zeros((blocks, heads.kv, BLOCK, heads.size), dtype, huge_pages=True)
        self.flat_keys = self.keys.view(-1)
        self.key_table = self.keys.view(-1, BLOCK)
        self.value_table = self.values.view(-1, heads.size)
        self.window = window  # 0 for none
        self.sinks = sinks  # [heads]


class Step:
    """Its tokens lie in one line: decode rows, then chunks of prompts."""

    def __init__(self, spans: Sequence[Span], heads: Heads, factors: torch.Tensor, dtype: torch.dtype) -> None:
        """`factors` are those of `rope.Factors` for these tokens."""
        self._factors = factors
        self._turned = torch.empty_like(factors)
        self._wide = self._turned.view(torch.float32).view(len(factors), heads.all, heads.size)
        self._heads = self._wide if dtype == torch.float32 else torch.empty_like(self._wide, dtype=dtype)
        _, self._keys, self._values = self._heads.split([heads.queries, heads.kv, heads.kv], 1)

        rows = [span for span in spans if span.decoding]
        self._parts: list[Rows | Chunk] = [Rows(rows, heads, self._heads)] if rows else []
        first = sum(span.end - span.start for span in rows)
        for span in spans[len(rows) :]:
            self._parts.append(Chunk(span, heads, self._heads[first : first + span.end - span.start]))
            first += span.end - span.start

        slots = [slot(span.blocks, position) for span in spans for position in range(span.start, span.end)]
        block, offset = np.divmod(np.array(slots)[:, None], BLOCK)
        page = block * heads.kv + np.arange(heads.kv)  # [tokens, kv heads]
        first_places = page * heads.size * BLOCK + offset
        self._key_places = torch.from_numpy(first_places[..., None] + np.arange(heads.size) * BLOCK)
        self._value_rows = torch.from_numpy(page * BLOCK + offset).view(-1)
        self._size = heads.size

    def store(self, projections: torch.Tensor, layer: Layer) -> None:
        """[tokens, all heads x size]. All are stored before any attends, so a draft can read the rows before it."""
        torch.mul(projections.float().view(self._factors.dtype), self._factors, out=self._turned)
        if self._heads is not self._wide:
            self._heads.copy_(self._wide)
        # Not scatter_, which in bf16 converts the whole cache to fp32 and back.
        layer.flat_keys.put_(self._key_places, self._keys)
        layer.value_table.index_copy_(0, self._value_rows, self._values.reshape(-1, self._size))

    def attend(self, layer: Layer) -> torch.Tensor:
        """[tokens, heads x size]"""
        outputs = []
        for part in self._parts:
            output, sums = part.attend(layer)
            if layer.sinks is not None and sums is not None:  # a sink takes a share of the weight and adds no value
                kept = (sums - layer.sinks).sigmoid_().to(output.dtype)
                output = output * kept.repeat_interleave(self._size, 1)
            outputs.append(output)
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


class Rows:
    """Decode rows, as a list of segments: one for each row, query head and block."""

    def __init__(self, spans: Sequence[Span], heads: Heads, projections: torch.Tensor) -> None:
        rows = [(span.blocks[: at // BLOCK + 1], at) for span in spans for at in range(span.start, span.end)]
        columns = max(len(blocks) for blocks, _ in rows)
        last = np.array([position for _, position in rows], np.int32)  # [rows]
        table = np.full((len(rows), columns), -1, np.int32)  # each row's blocks, then -1
        for row, (blocks, _) in enumerate(rows):
            table[row, : len(blocks)] = blocks

        # The scores are a grid of [rows x heads, columns]. Each cell that has a block is a segment.
        has_block = np.repeat(table >= 0, heads.queries, axis=0)
        cells = np.flatnonzero(has_block).astype(np.int32)  # [segments], as is all that follows from it
        query, column = np.divmod(cells, columns)
        row_index, head = np.divmod(query, heads.queries)
        kv_head = head // (heads.queries // heads.kv)
        self._live = None if has_block.all() else torch.from_numpy(cells).long()
        self._projections = projections.view(-1, heads.size)
        self._query = torch.from_numpy(row_index * heads.all + head)

        # A page is one head's part of one block: `size` rows of the keys' table, and BLOCK rows of the values'.
        page = (table[row_index, column] * heads.kv + kv_head)[:, None]  # [segments, 1]
        key_rows = page * heads.size + np.arange(heads.size, dtype=np.int32)  # [segments, size]
        self._key_rows = torch.from_numpy(key_rows).view(-1)
        self._key_starts = torch.arange(len(cells), dtype=torch.int32) * heads.size  # one sum for each segment

        # Slots past a row's end may hold anything, and 0 x NaN is NaN: read the block's first slot in their place.
        self._behind = last[row_index, None] - column[:, None] * BLOCK - OFFSETS  # [segments, BLOCK]
        value_rows = page * BLOCK + np.where(self._behind >= 0, OFFSETS, 0)
        first_segments = np.flatnonzero(column == 0).astype(np.int32)
        self._value_rows = torch.from_numpy(value_rows).view(-1)
        self._value_starts = torch.from_numpy(first_segments * BLOCK)  # one sum for each row and head
        self._masks: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

        # Buffers, which each layer fills again.
        self._queries = projections.new_empty(len(cells), heads.size)
        self._flat_queries = self._queries.view(-1)
        self._grid = projections.new_full((len(rows), heads.queries, columns * BLOCK), -torch.inf)
        self._weights = torch.empty_like(self._grid)
        self._grid_cells, self._weight_cells = self._grid.view(-1, BLOCK), self._weights.view(-1, BLOCK)
        self._live_weights = self._weight_cells if self._live is None else projections.new_empty(len(cells), BLOCK)
        self._flat_weights = self._live_weights.view(-1)

    def attend(self, layer: Layer) -> Attended:
        torch.index_select(self._projections, 0, self._query, out=self._queries)
        scores = _weighted_sums(layer.key_table, self._key_rows, self._key_starts, self._flat_queries)
        scores.put_(*self._mask(layer.window))
        if self._live is None:
            grid = scores.view_as(self._grid)
            torch._softmax(grid, 2, False, out=self._weights)
        else:
            grid = self._grid
            self._grid_cells.index_copy_(0, self._live, scores)
            torch._softmax(grid, 2, False, out=self._weights)
            torch.index_select(self._weight_cells, 0, self._live, out=self._live_weights)
        output = _weighted_sums(layer.value_table, self._value_rows, self._value_starts, self._flat_weights)
        return output.view(grid.shape[0], -1), None if layer.sinks is None else grid.logsumexp(2)

    def _mask(self, window: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The scores to overwrite, and with what."""
        if window not in self._masks:
            places = torch.from_numpy(np.flatnonzero(_is_hidden(self._behind, window)))
            self._masks[window] = places, self._grid.new_full(places.shape, -torch.inf)
        return self._masks[window]


class Chunk:
    """Part of a prompt. It has enough queries to repay one copy of its past."""

    def __init__(self, span: Span, heads: Heads, projections: torch.Tensor) -> None:
        self.span = span
        by_head = projections.transpose(0, 1).unsqueeze(0)  # [1, all heads, tokens, size]
        self._queries, *self._own = by_head.split([heads.queries, heads.kv, heads.kv], 1)
        self._blocks = torch.tensor(span.blocks[: blocks_for(span.end)])
        self._past = self._blocks[: blocks_for(span.start)]
        self._masks: dict[int, torch.Tensor] = {}

    def attend(self, layer: Layer) -> Attended:
        if tiles.suits(self._queries.dtype, self.span.end) and not layer.window and layer.sinks is None:
            return self._in_tiles(layer), None
        return self._in_flash(layer)

    def _in_tiles(self, layer: Layer) -> torch.Tensor:
        end = self.span.end
        keys = layer.keys.index_select(0, self._blocks).permute(1, 2, 0, 3).flatten(2)[:, :, :end]
        values = layer.values.index_select(0, self._blocks).transpose(0, 1).flatten(1, 2)[:, :end]
        return tiles.attend(self._queries[0], keys, values, causal=True).transpose(0, 1).flatten(1)

    def _in_flash(self, layer: Layer) -> Attended:
        queries = self._queries
        if 0 < layer.window < self.span.end:
            keys, values = (torch.cat(parts, 2) for parts in zip(self._gather(layer), self._own))
            output, sums = _flash(queries, keys, values, attn_mask=self._mask(layer.window), scale=1.0)
        else:
            keys, values = self._own
            output, sums = _flash(queries, keys, values, is_causal=True, scale=1.0)
            if self.span.start:
                # The past needs no mask, so the heads that share its keys can go as one long run of queries.
                folded = queries.reshape(1, keys.shape[1], -1, queries.shape[-1])
                past, past_sums = _flash(folded, *self._gather(layer), scale=1.0)
                past, past_sums = past.reshape(output.shape), past_sums.reshape(sums.shape)
                output = output.lerp_(past, (past_sums - sums).sigmoid_().unsqueeze(-1).to(output.dtype))
                sums = torch.logaddexp(sums, past_sums)
        return output.transpose(1, 2).reshape(queries.shape[2], -1), None if layer.sinks is None else sums[0].T

    def _gather(self, layer: Layer) -> tuple[torch.Tensor, torch.Tensor]:
        """The past's keys and values, as [1, head, position, size]."""
        # Select first: index_select on a transposed view copies the whole cache.
        keys = layer.keys.index_select(0, self._past).permute(1, 0, 3, 2).contiguous()
        values = layer.values.index_select(0, self._past).transpose(0, 1)
        return keys.flatten(1, 2)[None, :, : self.span.start], values.flatten(1, 2)[None, :, : self.span.start]

    def _mask(self, window: int) -> torch.Tensor:
        if window not in self._masks:
            behind = np.arange(self.span.start, self.span.end)[:, None] - np.arange(self.span.end)
            hidden = torch.from_numpy(_is_hidden(behind, window))
            self._masks[window] = self._queries.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[window]


def _is_hidden(behind: np.ndarray, window: int) -> np.ndarray:
    """Whether a slot, this far behind its query, lies ahead of it or outside its window."""
    return (behind < 0) | (behind >= window) if window else behind < 0


def _weighted_sums(
    table: torch.Tensor, rows: torch.Tensor, starts: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    return torch._embedding_bag_forward_only(table, rows, starts, False, 0, False, weights)[0]
