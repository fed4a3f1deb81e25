"""What a decode step costs, fitted to the steps that were timed. No figure for a card is published."""

from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

WEIGHT = 0.1  # of a new timing, in the mean of its kind
OUTLIER = 1.5  # a timing counts as at most this many times the mean, since the host may have been busy
REFIT = 16  # steps between fits, while no new kind of step is seen
# What has not been seen to cost is taken as free, so it is tried and then measured. Until rows and slots have varied
# apart, the slots are blamed: that splits long rows from short ones, which tells the two apart.
ROWS_RIDGE, SLOTS_RIDGE = 1e-2, 1e-4
LEAST_FIXED = 0.1  # of the quickest step


class Timing(NamedTuple):
    """One decode step."""

    rows: float
    slots: float  # of the cache that it read, padding included
    seconds: float


class DecodeCost(NamedTuple):
    """In seconds."""

    fixed: float
    per_row: float
    per_slot: float

    def of(self, rows: int, slots: int) -> float:
        return self.fixed + self.per_row * rows + self.per_slot * slots


class CostMeter:
    """Keeps a mean for each kind of step, so a long run of one kind does not erase what the others showed."""

    def __init__(self) -> None:
        self.cost = DecodeCost(fixed=1.0, per_row=0.0, per_slot=0.0)
        self._means: dict[tuple[int, int], Timing] = {}
        self._counts: dict[tuple[int, int], int] = {}
        self._steps = 0

    def observe(self, timing: Timing) -> None:
        kind = int(timing.rows).bit_length(), int(timing.slots).bit_length()
        count = self._counts[kind] = self._counts.get(kind, 0) + 1
        mean = self._means.get(kind, timing)
        if timing.seconds * OUTLIER < mean.seconds and count <= 3:
            mean = timing  # the first steps of a kind may have paid for a warm-up
        timing = timing._replace(seconds=min(timing.seconds, mean.seconds * OUTLIER))
        weight = max(WEIGHT, 1 / count)
        self._means[kind] = Timing(*(old + weight * (new - old) for old, new in zip(mean, timing)))
        self._steps += 1
        if count <= 3 or self._steps % REFIT == 0:
            self.cost = fit(self._means.values())


def fit(timings: Collection[Timing]) -> DecodeCost:
    """Least squares of the relative errors, with no term below zero."""
    weights = [timing.seconds**-2 for timing in timings]
    mean = Timing(*(fmean(column, weights) for column in zip(*timings)))
    rows, slots, seconds = ([value - middle for value in column] for column, middle in zip(zip(*timings), mean))

    def covariance(first: list[float], second: list[float]) -> float:
        return fmean([a * b for a, b in zip(first, second)], weights)

    rows_rows = covariance(rows, rows) + ROWS_RIDGE * mean.rows**2
    slots_slots = covariance(slots, slots) + SLOTS_RIDGE * mean.slots**2
    rows_slots = covariance(rows, slots)
    rows_seconds, slots_seconds = covariance(rows, seconds), covariance(slots, seconds)

    determinant = rows_rows * slots_slots - rows_slots**2
    per_row = (rows_seconds * slots_slots - slots_seconds * rows_slots) / determinant
    per_slot = (slots_seconds * rows_rows - rows_seconds * rows_slots) / determinant
    if per_row < 0:
        per_row, per_slot = 0.0, max(slots_seconds / slots_slots, 0.0)
    elif per_slot < 0:
        per_row, per_slot = max(rows_seconds / rows_rows, 0.0), 0.0
    fixed = mean.seconds - per_row * mean.rows - per_slot * mean.slots
    return DecodeCost(max(fixed, LEAST_FIXED * min(timing.seconds for timing in timings)), per_row, per_slot)
