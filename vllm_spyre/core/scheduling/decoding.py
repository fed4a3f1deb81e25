"""Choose the rows of a decode step: which requests take part, and which drafts ride along."""

import heapq
from collections import deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.costs import DecodeCost
from vllm_spyre.core.scheduling.limits import Limits
from vllm_spyre.core.scheduling.shares import Share

DRAFT_MARGIN = 1.25  # the odds are estimates, and a wrong one costs time

Odds = Callable[[str], Sequence[float]]  # request -> the chance of each of its drafts


class Row(NamedTuple):
    """A request that is decoding."""

    id: str
    length: int  # its tokens, the one to feed included
    served: float  # when it last got a token
    share: Share
    priority: int = 0


class Rounds:
    """Decode steps go in rounds. Each row has one step of a round, and the shorter rows may have one more.

    So no request gets under half the steps of another, whatever their lengths.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._steps: deque[list[Row]] = deque()  # that are left of this round

    def next_step(self, rows: Sequence[Row], cost: DecodeCost) -> list[Row]:
        """Rows that joined during a round wait for the next."""
        current = {row.id: row for row in rows}
        group: list[Row] = []
        while not group:
            if not self._steps:
                self._steps += self._round(sorted(rows, key=lambda row: row.length), cost)
            group = [current[row.id] for row in self._steps.popleft() if row.id in current]
        # By their second step of a round, rows may have grown into another block.
        return group[: rows_at(self.limits, max(row.length for row in group))]

    def _round(self, rows: list[Row], cost: DecodeCost) -> list[list[Row]]:
        """`rows` go from the shortest to the longest. Waste is time that no token needs: fixed cost and padding."""
        per_slot = cost.per_slot if self.limits.padded else 0.0
        widths = [geometry.width(row.length) for row in rows]
        padding = per_slot * (len(rows) * widths[-1] - sum(widths))
        if len(rows) <= rows_at(self.limits, widths[-1]) and padding <= cost.fixed:
            return [rows]  # a second step would cost more than it could save

        # For the first n rows: the least time of steps that serve them, and where the last of those steps starts.
        seconds, starts = [0.0], [0]
        for end, width in enumerate(widths, 1):
            earliest = max(end - rows_at(self.limits, width), 0)
            best, start = min((seconds[at] + per_slot * width * (end - at), at) for at in range(earliest, end))
            seconds.append(best + cost.fixed)
            starts.append(start)
        waste = [time - per_slot * needed for time, needed in zip(seconds, accumulate(widths, initial=0))]

        def steps(end: int) -> list[list[Row]]:
            return [*steps(starts[end]), rows[starts[end] : end]] if end else []

        twice = min(range(len(rows)), key=lambda count: (waste[-1] + waste[count]) / (len(rows) + count))
        return steps(len(rows)) + steps(twice)


def rows_at(limits: Limits, length: int) -> int:
    """How many rows a step takes if its longest has this many tokens."""
    return min(limits.rows, limits.max_batch_context // geometry.width(length))


def with_drafts(limits: Limits, cost: DecodeCost, group: Sequence[Row], odds: Odds) -> dict[str, int]:
    """Each request's tokens. The likeliest drafts are added while they raise the expected tokens a second."""
    tokens = {row.id: 1 for row in group}
    count, longest = len(group), max((row.length for row in group), default=0)
    if not group or count >= rows_at(limits, longest):
        return tokens
    useful = sum(row.length for row in group)
    expected, seconds = float(count), cost.of(count, geometry.decode_slots(limits, count, longest, useful))

    def seconds_for_draft(length: int) -> float:
        slots = geometry.decode_slots(limits, count + 1, max(longest, length), useful + length)
        return cost.of(count + 1, slots) - seconds

    def pays(chance: float, length: int) -> bool:
        return chance * seconds >= DRAFT_MARGIN * seconds_for_draft(length) * expected

    if not pays(1.0, min(row.length for row in group) + 1):  # then no text need be searched
        return tokens
    chances = {row.id: odds(row.id) for row in group}
    candidates = [(-chances[row.id][0], row.id, row.length + 1) for row in group if chances[row.id]]
    heapq.heapify(candidates)
    while candidates:
        negated, request, length = heapq.heappop(candidates)
        chance, widest = -negated, max(longest, length)
        if count >= rows_at(limits, widest) or not pays(chance, length):
            continue
        expected, seconds = expected + chance, seconds + seconds_for_draft(length)
        count, longest, useful = count + 1, widest, useful + length
        tokens[request] += 1
        for following in chances[request][tokens[request] - 1 : tokens[request]]:
            heapq.heappush(candidates, (-following, request, length + 1))
    return tokens
