"""The draw has the distribution that sorting would give."""

import numpy as np
import pytest
import torch

from vllm_spyre.device.sampling import logprobs
from vllm_spyre.device.sampling.sample import Rule, largest, next_tokens

VOCABULARY, DRAWS = 5000, 6000
ranks = np.random.default_rng(0).permutation(VOCABULARY) + 1
LOGITS = {"sharp": -2.0 * np.log(ranks), "zipf": -1.1 * np.log(ranks), "flat": -ranks / VOCABULARY}


def by_sorting(logits, top_k, top_p):
    order = np.argsort(-logits)[:top_k]
    mass = np.exp(logits[order] - logits.max())
    mass /= mass.sum()
    mass[mass.cumsum() - mass >= top_p] = 0
    return order, mass / mass.sum()


@pytest.mark.parametrize("shape", LOGITS)
@pytest.mark.parametrize(
    ("top_k", "top_p"), [(VOCABULARY, 1), (VOCABULARY, 0.9), (VOCABULARY, 0.3), (40, 1), (3000, 0.7)]
)
def test_the_distribution_is_exact(shape, top_k, top_p):
    order, expected = by_sorting(LOGITS[shape], top_k, top_p)
    logits = torch.tensor(LOGITS[shape], dtype=torch.float32).expand(500, -1)
    drawn = [
        token
        for seed in range(DRAWS // 500)
        for token in next_tokens(logits, [Rule(False, top_k, top_p, seed, position) for position in range(500)])
    ]
    counts = np.bincount(drawn, minlength=VOCABULARY)[order]
    assert counts[expected > 0].sum() == DRAWS
    # Kolmogorov-Smirnov, at a level of 1 in 1,000
    assert np.abs(counts.cumsum() / DRAWS - expected.cumsum()).max() < 1.95 / DRAWS**0.5


def test_a_tiny_top_p_is_greedy():
    logits = torch.tensor(LOGITS["flat"], dtype=torch.float32).expand(20, -1)
    assert set(next_tokens(logits, [Rule(False, VOCABULARY, 1e-9, seed, 0) for seed in range(20)])) == {ranks.argmin()}


@pytest.mark.parametrize("rule", [Rule(True, 1, 1, 0, 0), Rule(False, 5, 1, 0, 0), Rule(False, VOCABULARY, 0.9, 0, 0)])
def test_a_row_with_no_distribution_gives_no_token_and_spares_the_others(rule):
    logits = torch.tensor(LOGITS["zipf"], dtype=torch.float32).repeat(4, 1)
    logits[0, -1], logits[1, 7], logits[2] = torch.nan, torch.inf, -torch.inf
    assert next_tokens(logits, [rule] * 4) == [None, None, None, *next_tokens(logits[3:], [rule])]


@pytest.mark.parametrize("count", [1, 7, 300, VOCABULARY])
def test_largest_agrees_with_a_sort(count):
    assert sorted(ranks[largest(LOGITS["zipf"], count)]) == list(range(1, count + 1))


@pytest.mark.parametrize("rank", [1, 3, 4, 999])
def test_a_score_has_the_tokens_rank_and_its_rivals(rank):
    token = int(np.flatnonzero(ranks == rank)[0])
    found = logprobs.rows(torch.tensor(LOGITS["zipf"][None]))[0].score(token, 3)
    assert (found.rank, ranks[found.tokens].tolist()) == (rank, [rank, 1, 2, 3])


def test_rivals_are_real_tokens_even_where_nearly_all_are_ruled_out():
    values = torch.full((1, 300), -torch.inf)
    values[0, 299] = 0
    found = logprobs.rows(values)[0].score(299, -1)
    assert sorted(found.tokens[1:]) == list(range(300)) and (found.tokens[1], found.rank) == (299, 1)
