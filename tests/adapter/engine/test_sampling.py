"""Each sampling option does what it says, to its own request alone."""

import re

import pytest
import torch
from transformers import RepetitionPenaltyLogitsProcessor
from vllm import SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams

from tests.support.engines import SMALL, cpu_engine, generate, reference_model, replies, tokens
from tests.support.processors import Scripted

PROMPT, EOS = tokens(20), 2


@pytest.fixture(scope="module")
def llm(tiny):
    with cpu_engine(tiny("llama"), logits_processors=[Scripted], **SMALL) as engine:
        yield engine


@pytest.fixture(scope="module")
def logits(tiny):
    reference = reference_model(tiny("llama"))
    return lambda prompt: reference(torch.tensor([prompt])).logits[0, -1]


def params(**options):
    return SamplingParams(**{"temperature": 0, "max_tokens": 6, "ignore_eos": True} | options)


def test_options_stay_with_their_request_as_rows_come_and_go(llm):
    (plain,) = replies(llm, [PROMPT], params())
    each = [
        params(max_tokens=2),
        params(logit_bias={100: 100}),
        params(),
        params(allowed_token_ids=[1805]),
        params(extra_args={"act": "repeat"}),
        params(temperature=1, min_p=1.0),
        params(),
    ]
    assert replies(llm, [PROMPT] * 7, each) == [plain[:2], [100] * 6, plain, [1805] * 6, PROMPT[:1] * 6, plain, plain]


def test_a_bad_word_is_banned_for_its_request_alone(llm):
    (word,) = llm.get_tokenizer().encode(" young")
    each = [params(logit_bias={word: 100}, bad_words=["young"]), params(logit_bias={word: 100})]
    banned, free = (replies(llm, [PROMPT], one)[0] for one in each)
    assert word not in banned and free == [word] * 6


def test_min_tokens_holds_the_end_back(llm):
    (reply,) = replies(llm, [PROMPT], logit_bias={EOS: 100}, min_tokens=3, max_tokens=9, ignore_eos=False)
    assert reply.index(EOS) == 3


def test_penalties_match_their_definitions(llm, logits):
    allowed, made = [*PROMPT[:2], 7, 8], []
    for _ in range(12):
        row = RepetitionPenaltyLogitsProcessor(1.5)(torch.tensor([PROMPT + made]), logits(PROMPT + made)[None])[0]
        made.append(max(allowed, key=lambda token: row[token] - 0.4 * made.count(token) - 0.3 * (token in made)))
    penalties = {"repetition_penalty": 1.5, "frequency_penalty": 0.4, "presence_penalty": 0.3}
    assert replies(llm, [PROMPT], allowed_token_ids=allowed, max_tokens=12, **penalties) == [made]


def test_temperature_applies_before_sampling(llm, logits):
    best = logits(PROMPT).topk(3)
    each = [params(temperature=0.2, top_k=3, seed=seed, max_tokens=1) for seed in range(400)]
    sampled = [reply[0] for reply in replies(llm, [PROMPT] * 400, each)]
    shares = [sampled.count(token) / 400 for token in best.indices]
    assert shares == pytest.approx((best.values / 0.2).softmax(0).tolist(), abs=0.07)


def test_a_seed_gives_one_reply_cold_cached_and_in_a_crowd(llm):
    prompt, seeded = tokens(300), params(temperature=1, top_p=0.9, seed=7)
    (cold,) = replies(llm, [prompt], seeded)
    crowd = replies(llm, [prompt] * 3, [params(temperature=1), seeded, params(temperature=1)])
    assert crowd[1] == cold != crowd[0] != crowd[2]


def test_logprobs_are_the_models_whatever_the_options(llm, logits):
    expected = logits(PROMPT).log_softmax(0)
    each = [params(), params(temperature=0.5, logit_bias={9: 100}, logprobs=2), params(logprob_token_ids=[11, 12])]
    plain, biased, named = (result.outputs[0].logprobs for result in generate(llm, [PROMPT] * 3, each))
    assert plain is None and biased[0][9].rank == (expected >= expected[9]).sum()
    assert list(biased[0]) == [9, *expected.topk(2).indices] and list(named[0]) == [expected.argmax(), 11, 12]
    for token, entry in (biased[0] | named[0]).items():
        assert entry.logprob == pytest.approx(expected[token].item(), abs=1e-4)


def test_processed_logprobs_are_those_that_were_sampled_from(tiny, logits):
    with cpu_engine(tiny("llama"), logprobs_mode="processed_logprobs", **SMALL) as llm:
        (result,) = generate(llm, [PROMPT], temperature=0.5, top_k=2, logprobs=2)
    found = sorted((entry.logprob for entry in result.outputs[0].logprobs[0].values()), reverse=True)
    assert found == pytest.approx((logits(PROMPT).topk(2).values / 0.5).log_softmax(0).tolist(), abs=1e-4)


@pytest.mark.parametrize(
    "broken",
    [
        {"extra_args": {"act": "raise"}},
        {"extra_args": {"act": "refuse"}},
        {"extra_args": {"act": "poison"}},
        {"extra_args": {"act": "poison"}, "temperature": 1, "logprobs": 1},
        {"allowed_token_ids": [EOS], "min_tokens": 2, "ignore_eos": False},
    ],
)
def test_a_request_that_cannot_be_sampled_fails_alone(llm, broken):
    (plain,) = replies(llm, [PROMPT], params())
    before, failed, after = (r.outputs[0] for r in generate(llm, [PROMPT] * 3, [params(), params(**broken), params()]))
    assert failed.finish_reason == "error" and list(before.token_ids) == list(after.token_ids) == plain


@pytest.mark.parametrize(
    "bad",
    [
        {"seed": 2**64},
        {"repetition_penalty": 1e-40},
        {"logit_bias": {5: float("nan")}},
        {"stop_token_ids": [49152]},
        {"bad_words": ["a" * 16385]},
        {"structured_outputs": StructuredOutputsParams(structural_tag='{"pattern": "(.?){99}"}')},
    ],
)
def test_a_bad_option_is_named_before_the_engine_sees_it(llm, bad):
    with pytest.raises(VLLMValidationError, match=next(iter(bad))):
        generate(llm, [PROMPT], **bad)


def test_an_intricate_regex_goes_to_the_back_end_that_limits_its_work(llm):
    for regex, backend in [("[ab]{3}", "xgrammar"), ("(a?b?){1000}", "guidance")]:
        shared = params(structured_outputs=StructuredOutputsParams(regex=regex), max_tokens=2, ignore_eos=False)
        results = generate(llm, [PROMPT] * 2, shared)
        assert shared.structured_outputs._backend == backend
        assert all(re.fullmatch("[ab]+", result.outputs[0].text) for result in results)


def test_no_request_starts_a_compiler(llm):
    before = dict(torch._dynamo.utils.counters["stats"])
    replies(llm, [PROMPT] * 2, temperature=0.8, min_p=0.1, top_p=0.9, logprobs=3, prompt_logprobs=1)
    assert dict(torch._dynamo.utils.counters["stats"]) == before
