"""Each text family gives transformers' logprobs on both back ends."""

import pytest

from tests.support.engines import (
    SMALL,
    assert_matches,
    card_engine,
    cpu_engine,
    fingerprints,
    generate,
    reference_model,
    tokens,
)

FAMILIES = "llama llama3 granite granite4 granite-swa mistral ministral3 qwen3 qwen3-yarn gpt-bigcode".split()  # noqa: SIM905


def check(llm, folder, tolerance):
    long = [0, *tokens(290)]  # token 0 is the padding's id, and a real one too
    results = generate(llm, [tokens(1), tokens(62), long], logprobs=2)
    results += generate(llm, [long[:200] + tokens(7)], logprobs=2)
    assert results[-1].num_cached_tokens == 192
    reference = reference_model(folder)
    for result in results:
        assert_matches(reference, result, tolerance)


@pytest.mark.parametrize("family", FAMILIES)
def test_on_the_cpu(family, tiny):
    with cpu_engine(tiny(family), **SMALL) as llm:
        check(llm, tiny(family), 1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_on_the_card(family, tiny, card_log):
    with card_engine(tiny(family), card_log, **SMALL) as llm:
        check(llm, tiny(family), 0.02)
    assert len(fingerprints(card_log)) == 2


def test_bfloat16_stays_close(tiny):
    with cpu_engine(tiny("granite-swa"), dtype="bfloat16", **SMALL) as llm:
        check(llm, tiny("granite-swa"), 0.1)
