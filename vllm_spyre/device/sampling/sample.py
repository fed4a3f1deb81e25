"""Draw tokens under top-k and top-p, exactly, without sorting the vocabulary."""

import hashlib
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

GROUP = 256  # tokens whose mass is summed, so that a draw searches a few hundred numbers twice


class Rule(NamedTuple):
    """How one row is drawn. Its randomness depends on seed and position alone, never on the batch."""

    greedy: bool
    top_k: int
    top_p: float
    seed: int
    position: int

    def uniform(self, attempt: int) -> float:
        digest = hashlib.blake2b(struct.pack("<qqq", self.seed, self.position, attempt), digest_size=8).digest()
        return (int.from_bytes(digest) >> 11) / 2**53


def draw(logits: torch.Tensor, rules: Sequence[Rule]) -> list[int | None]:
    """A token for each row of tempered logits, or None where they give no distribution."""
    rows, vocabulary = logits.numpy(), logits.shape[1]
    tokens: list[int | None] = [None] * len(rules)
    wide = []
    for index, (row, rule) in enumerate(zip(rows, rules)):
        if not rule.greedy and rule.top_k >= vocabulary:
            wide.append(index)
        elif math.isfinite(row[best := row.argmax()]):  # argmax finds a NaN first
            tokens[index] = int(best) if rule.greedy else _from_top_k(row, row[best], rule)
    if wide:
        mass = (logits if len(wide) == len(rules) else logits[wide]).softmax(-1)
        groups = grouped(mass, 0)
        sums = groups.sum(-1).double().numpy()
        for index, row, row_sums, totals in zip(wide, groups.numpy(), sums, sums.cumsum(-1)):
            tokens[index] = _from_all(row, row_sums, totals, rules[index])
    return tokens


def grouped(rows: torch.Tensor, filler: float) -> torch.Tensor:
    """[rows, groups, GROUP]"""
    if spare := -rows.shape[1] % GROUP:
        rows = torch.nn.functional.pad(rows, (0, spare), value=filler)
    return rows.view(len(rows), -1, GROUP)


def largest(row: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` largest values, and of any that tie with the least of them."""
    lanes = max(4 * count, 1024)
    if len(row) >= 2 * lanes:  # the largest of each lane bound the answer from below, and few others pass that
        peaks = row[: len(row) // lanes * lanes].reshape(-1, lanes).max(0)
        near = np.flatnonzero(row >= np.partition(peaks, -count)[-count])
    else:
        near = np.arange(len(row))
    values = row[near]
    return near[values >= np.partition(values, -count)[-count]]


def _from_top_k(row: np.ndarray, best: float, rule: Rule) -> int:
    tokens = largest(row, rule.top_k)
    mass = np.exp(row[tokens] - best, dtype=np.float64)
    return _from_nucleus(tokens, mass, rule.top_p * mass.sum(), rule)


def _from_all(groups: np.ndarray, sums: np.ndarray, totals: np.ndarray, rule: Rule) -> int | None:
    if not totals[-1] > 0:
        return None
    group = _pick(totals, rule.uniform(-2))
    offset = _pick(groups[group].cumsum(dtype=np.float64), rule.uniform(-1))
    if rule.top_p < 1:
        drawn, budget = groups[group, offset], rule.top_p * totals[-1]
        heavy = np.flatnonzero(sums > drawn)  # no other group can hold a likelier token
        if sums[heavy].sum() - drawn >= budget:
            rivals = groups[heavy].ravel()
            above = np.flatnonzero(rivals > drawn)
            mass = rivals[above].astype(np.float64)
            if len(mass) and mass.sum() >= budget:
                return _from_nucleus(heavy[above // GROUP] * GROUP + above % GROUP, mass, budget, rule)
    return group * GROUP + offset


def _from_nucleus(tokens: np.ndarray, mass: np.ndarray, budget: float, rule: Rule) -> int:
    """A token is in the nucleus if the likelier ones weigh less than the budget.

    A draw that is not rules out all tokens as unlikely, and the rest keep their proportions, so drawing again from
    them is exact.
    """
    attempt = 0
    while True:
        index = _pick(mass.cumsum(), rule.uniform(attempt))
        above = np.flatnonzero(mass > mass[index])
        if not len(above) or mass[above].sum() < budget:
            return int(tokens[index])
        tokens, mass, attempt = tokens[above], mass[above], attempt + 1


def _pick(totals: np.ndarray, uniform: float) -> int:
    return int(totals.searchsorted(uniform * totals[-1], side="right"))
