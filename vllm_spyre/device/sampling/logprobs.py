"""Log probabilities of chosen tokens and their rivals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from vllm_spyre.device.sampling.sample import GROUP, grouped, largest


class Score(NamedTuple):
    tokens: np.ndarray  # the chosen token, then its rivals
    values: np.ndarray
    rank: int  # of the chosen token, from 1


class Row(NamedTuple):
    """One position's values. With the peak of each group known, only a few groups need to be read."""

    groups: np.ndarray
    peaks: np.ndarray
    vocabulary: int

    def finite(self) -> bool:
        return math.isfinite(self.peaks.max())

    def score(self, token: int, count: int, named: Sequence[int] | None = None) -> Score:
        """The rivals are those `named`, or else the `count` likeliest; -1 is all."""
        values = self.groups.reshape(-1)
        rank = int(np.count_nonzero(self.groups[self.peaks >= values[token]] >= values[token]))
        tokens = np.array([token, *(named or self._likeliest(self.vocabulary if count < 0 else count))])
        return Score(tokens, values[tokens], min(rank, self.vocabulary))

    def _likeliest(self, count: int) -> list[int]:
        if not count:
            return []
        least = min(count, len(self.peaks))
        heavy = np.sort(self.peaks.argpartition(-least)[-least:])
        values = self.groups[heavy].reshape(-1)
        top = largest(values, min(count, self.vocabulary))
        top = top[np.argsort(-values[top], kind="stable")[: min(count, self.vocabulary)]]
        return (heavy[top // GROUP] * GROUP + top % GROUP).tolist()


def rows(values: torch.Tensor) -> list[Row]:
    groups = grouped(values, -torch.inf)
    return [Row(row, peaks, values.shape[1]) for row, peaks in zip(groups.numpy(), groups.amax(-1).numpy())]


def stack(scores: Sequence[Score | None]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tokens, values and ranks as rectangles."""
    shape = (len(scores), max((len(entry.tokens) for entry in scores if entry), default=1))
    tokens, values = np.zeros(shape, np.int32), np.full(shape, -np.inf, np.float32)
    ranks = np.zeros(len(scores), np.int32)
    for index, entry in enumerate(scores):
        if entry:
            count = len(entry.tokens)
            tokens[index, :count], values[index, :count], ranks[index] = entry
    return tokens, values, ranks
