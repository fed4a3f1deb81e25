"""Log probabilities of chosen tokens and their rivals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vllm_spyre.device.draw import largest


class Score(NamedTuple):
    tokens: np.ndarray  # the chosen token, then its rivals
    values: np.ndarray
    rank: int  # of the chosen token, from 1


def score(row: np.ndarray, token: int, count: int, named: Sequence[int] | None = None) -> Score:
    """The rivals are those `named`, or else the `count` likeliest; -1 is all."""
    count = len(row) if count < 0 else min(count, len(row))
    top = largest(row, count) if count and not named else np.empty(0, np.int64)
    values, own = row[top], row[token]
    rank = np.count_nonzero((values if len(top) and own >= values.min() else row) >= own)
    tokens = np.concatenate(([token], named or top[np.argsort(-values, kind="stable")[:count]]))
    return Score(tokens, row[tokens], int(rank))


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
