"""Sample tokens under top-k and top-p, exactly, without sorting the vocabulary."""

import hashlib
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

GROUP = 256  # tokens whose mass is summed, so that a sample searches a few hundred numbers twice


class Rule(NamedTuple):
    """How one row is sampled. Its randomness depends on seed and position alone, never on the batch."""

    greedy: bool
    top_k: int
    top_p: float
    seed: int
    position: int

    def uniform(self, attempt: int) -> float:
        key = struct.pack("<qqq", self.seed, self.position, attempt)
        digest = hashlib.blake2b(key, digest_size=8, usedforsecurity=False).digest()  # or FIPS mode may refuse it
        return (int.from_bytes(digest) >> 11) / 2**53


def next_tokens(logits: torch.Tensor, rules: Sequence[Rule]) -> list[int | None]:
    """A token for each row of tempered logits, or None where they give no distribution."""
    vocabulary = logits.shape[1]
    tokens: list[int | None] = [None] * len(rules)
    without_top_k = []
    for index, (row, rule) in enumerate(zip(logits.numpy(), rules)):
        if not rule.greedy and rule.top_k >= vocabulary:
            without_top_k.append(index)
            continue
        best = int(row.argmax())  # it finds a NaN first
        if math.isfinite(row[best]):
            tokens[index] = best if rule.greedy else _from_top_k(row, row[best], rule)
    if without_top_k:
        rows = logits if len(without_top_k) == len(rules) else logits[without_top_k]  # indexing copies
        groups = grouped(rows.softmax(-1), 0)
        group_mass = groups.sum(-1).double().numpy()  # [rows, groups]
        for index, row_groups, row_mass in zip(without_top_k, groups.numpy(), group_mass):
            tokens[index] = _from_all(row_groups, row_mass, rules[index])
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


def _from_all(groups: np.ndarray, group_mass: np.ndarray, rule: Rule) -> int | None:
    """`groups` is [groups, GROUP] of probabilities, and `group_mass` the sum of each group."""
    cumulative = group_mass.cumsum()
    total = cumulative[-1]
    if not total > 0:  # also NaN
        return None
    group = _pick(cumulative, rule.uniform(-2))
    offset = _pick(groups[group].cumsum(dtype=np.float64), rule.uniform(-1))
    token = group * GROUP + offset
    if rule.top_p >= 1:
        return token

    # The token stands if the likelier ones weigh less than top_p. Only a group that outweighs it can hold one of them.
    probability = groups[group, offset]
    budget = rule.top_p * total
    heavy_groups = np.flatnonzero(group_mass > probability)
    if group_mass[heavy_groups].sum() - probability < budget:  # a cheap bound that most samples meet
        return token
    rivals = groups[heavy_groups].ravel()
    likelier = np.flatnonzero(rivals > probability)
    likelier_mass = rivals[likelier].astype(np.float64)
    if not len(likelier) or likelier_mass.sum() < budget:
        return token
    likelier_tokens = heavy_groups[likelier // GROUP] * GROUP + likelier % GROUP
    return _from_nucleus(likelier_tokens, likelier_mass, budget, rule)


def _from_nucleus(tokens: np.ndarray, mass: np.ndarray, budget: float, rule: Rule) -> int:
    """A token is in the nucleus if the likelier ones weigh less than the budget.

    A sample that is not rules out all tokens as unlikely. The rest keep their proportions, so to sample again from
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
