"""Choose the next step: which prompt advances, and which requests decode."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.limits import Limits

PATIENCE_S = 1.0  # the pause after which a stream comes before throughput
OVERTAKES = 3  # chunks that go ahead of the oldest prompt before it gets one
STEP_SLOTS = 35_000  # a card's decode step costs as much as reading this many slots, by its published times
SHORT_CHUNKS = 4  # streams wait for a prompt this near its end, which is about to fill a row
TOKEN_S = 0.1  # what a token is worth beside time waited; at zero, rows that were just served would sit out


class Prompt(NamedTuple):
    """A request with tokens to prefill."""

    id: str
    done: int  # tokens computed or found in the prefix cache
    length: int
    blocks: int  # that it has yet to take from the pool
    running: bool
    arrival: float
    priority: int = 0  # lower goes first
    scored: bool = False  # needs logits at every position


class Row(NamedTuple):
    """A request that is decoding."""

    id: str
    length: int  # its tokens, the one to feed included
    served: float  # when it last got a token
    drafts: int = 0  # guessed tokens that may ride along


@dataclass(frozen=True)
class Plan:
    prompt: Prompt | None = None
    rows: dict[str, int] = field(default_factory=dict)  # request -> tokens, drafts included
    switched: bool = False  # the prompt goes ahead of one that is half done


class Planner:
    def __init__(self, limits: Limits, switching: bool = True, interleaving: bool = True) -> None:
        self.limits = limits
        self.switching = switching
        self.interleaving = interleaving
        self._overtaken = 0
        self._latest: str | None = None  # the prompt of the latest chunk
        self._chunk_began: float | None = None  # while a chunk runs
        self._chunk_ended = float("-inf")
        self._chunk_s = 0.0  # measured, since no figure for a card's prefill is published

    def plan(self, prompts: Sequence[Prompt], rows: Sequence[Row], free_blocks: int, now: float) -> Plan:
        if self._chunk_began is not None:
            self._chunk_s, self._chunk_ended, self._chunk_began = now - self._chunk_began, now, None
        prompt = self._next_prompt(prompts, len(rows), free_blocks)
        due = self._longest_overdue(rows, now, prompt)
        if prompt is None or (self.limits.padded and rows and self._yields(prompt, rows, due)):
            return Plan(rows=self._decode(rows, due, now))

        oldest = min(prompts, key=_seniority)
        self._overtaken = 0 if prompt is oldest else self._overtaken + 1
        switched = any(other.running and other.id == self._latest != prompt.id for other in prompts)
        self._latest, self._chunk_began = prompt.id, now
        # A CPU reads each weight once for a step, so decode rows ride along with a chunk.
        return Plan(prompt, {} if self.limits.padded else self._decode(rows, due, now), switched)

    def _next_prompt(self, prompts: Sequence[Prompt], decoding: int, free_blocks: int) -> Prompt | None:
        """The prompt with the least left to do, unless the oldest has waited its share."""
        running = [prompt for prompt in prompts if prompt.running]
        busy = decoding + len(running)
        # A block is kept back for each request under way, so that an admission seldom ends in a preemption.
        spare = free_blocks - sum(prompt.blocks for prompt in running) - busy
        if busy >= self.limits.max_num_seqs or (running and not self.switching):
            prompts = running
        if not prompts:
            return None
        fitting = [prompt for prompt in prompts if prompt.running or prompt.blocks <= spare]
        if self._overtaken >= OVERTAKES or not self.switching:
            oldest = min(prompts, key=_seniority)
            if oldest in fitting:
                return oldest
            fitting = running  # admit nobody else until there is room for it
        return min(fitting, key=self._urgency, default=None)

    def _urgency(self, prompt: Prompt) -> tuple[int, int, bool, float]:
        """Lower goes first."""
        return prompt.priority, self._chunks_left(prompt), not prompt.running, prompt.arrival

    def _chunks_left(self, prompt: Prompt) -> int:
        return geometry.chunks_left(self.limits, prompt.done, prompt.length, prompt.scored)

    def _longest_overdue(self, rows: Sequence[Row], now: float, prompt: Prompt | None) -> Row | None:
        row = min(rows, key=lambda row: row.served, default=None)
        ahead = self._chunk_s if prompt else 0.0
        return row if row and now + ahead - row.served > PATIENCE_S else None

    def _yields(self, prompt: Prompt, rows: Sequence[Row], due: Row | None) -> bool:
        """Whether a decode step goes before this chunk. Prefill comes first, as it makes later steps fuller."""
        if prompt.running and not self.interleaving:
            return False
        # Each row can claim one step between two chunks, so prompts advance however slow a chunk is.
        if due and due.served <= self._chunk_ended:
            return True
        return self._chunks_left(prompt) > SHORT_CHUNKS and all(row.served <= self._chunk_ended for row in rows)

    def _decode(self, rows: Sequence[Row], due: Row | None, now: float) -> dict[str, int]:
        group = self._group(rows, due, now)
        tokens = dict.fromkeys((row.id for row in group), 1)
        count, longest = len(group), max((row.length for row in group), default=0)
        for row in group:
            for length in range(row.length + 1, row.length + row.drafts + 1):
                if count >= self._rows_at(max(longest, length)):
                    break
                count, longest = count + 1, max(longest, length)
                tokens[row.id] += 1
        return tokens

    def _rows_at(self, length: int) -> int:
        return min(self.limits.rows, self.limits.max_batch_context // geometry.width(length))

    def _group(self, rows: Sequence[Row], due: Row | None, now: float) -> list[Row]:
        """The rows that clear the most waiting for their cost. Each width that some row has is tried."""
        best_group: list[Row] = []
        best_rate = -1.0
        fitting: list[Row] = []  # the rows that are no wider than `width`
        by_length = sorted(rows, key=lambda row: row.length)
        for width, rows_of_width in groupby(by_length, key=lambda row: geometry.width(row.length)):
            fitting += rows_of_width
            if due and due.length > width:
                continue  # the overdue row must be in the step
            fitting.sort(key=lambda row: (row.served, row is not due))  # the longest wait first
            count, rate = self._rows_worth_taking(fitting, width, now)
            if rate > best_rate:
                best_group, best_rate = fitting[:count], rate
        return best_group

    def _rows_worth_taking(self, rows: Sequence[Row], width: int, now: float) -> tuple[int, float]:
        """How many of the first rows to take, and the seconds of waiting that they clear for each slot of cost."""
        row_cost = width if self.limits.padded else 0
        cleared, cost = 0.0, STEP_SLOTS
        count, rate = 0, 0.0
        for row in rows[: self._rows_at(width)]:
            cleared += now - row.served + TOKEN_S
            cost += row_cost
            if cleared / cost < rate:
                break  # this row costs more than it clears, and so does each one after it
            count, rate = count + 1, cleared / cost
        return count, rate


def _seniority(prompt: Prompt) -> tuple[int, float]:
    return prompt.priority, prompt.arrival
