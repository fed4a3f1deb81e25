"""Tensor parallel. tests/matrix has each family and format on two ranks."""

import pytest
from vllm import SamplingParams

from tests.support.engines import SMALL, card_engine, cpu_engine, events, replies, tokens
from tests.support.oracle import greedy

PROMPTS = [tokens(length) for length in (3, 70, 200)]
STAGGERED = {"VLLM_SPYRE_MAX_LOAD_PROCESSES": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "1"}


@pytest.mark.slow
def test_two_ranks_give_the_tokens_of_one(tiny):
    params = [
        SamplingParams(temperature=heat, top_k=20, seed=5, max_tokens=12, ignore_eos=True) for heat in (0, 1, 0.7)
    ]
    found = []
    for ranks in (1, 2):
        with cpu_engine(tiny("llama3"), STAGGERED, tensor_parallel_size=ranks, **SMALL) as llm:
            found.append(replies(llm, PROMPTS, params))
    assert found[0] == found[1]


@pytest.mark.slow
def test_each_card_gets_the_same_steps(tiny, card_log):
    with card_engine(tiny("granite"), card_log, "oracle", STAGGERED, tensor_parallel_size=2, **SMALL) as llm:
        assert replies(llm, PROMPTS) == [greedy(prompt, 4) for prompt in PROMPTS]
    steps = events(card_log, "decode")
    first, second = ([(e["rows"], e["width"]) for e in steps if e["pid"] == pid] for pid in {e["pid"] for e in steps})
    assert first == second
