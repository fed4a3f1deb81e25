"""Real checkpoints in fp32 against transformers: alone, batched, across block and chunk edges, hit and miss."""

import pytest
from transformers import AutoTokenizer

from tests.support.checkpoints import SMOL, STORY
from tests.support.engines import SMALL, assert_matches, cpu_engine, generate, reference_model


@pytest.mark.parametrize(
    ("model", "lengths"), [(SMOL, (1, 63, 64, 65, 127, 128, 129, 400)), ("ibm-granite/granite-4.0-350m", (5, 130))]
)
def test_logprobs_match(model, lengths):
    story = AutoTokenizer.from_pretrained(model).encode(STORY * 5)
    prompts = [story[index : index + length] for index, length in enumerate(lengths)]
    with cpu_engine(model, **SMALL) as llm:
        results = generate(llm, prompts, logprobs=3) + generate(llm, prompts[-1:], logprobs=3)
    assert [result.num_cached_tokens for result in results[-2:]] == [0, lengths[-1] // 64 * 64]
    reference = reference_model(model)
    for result in results:
        assert_matches(reference, result)
