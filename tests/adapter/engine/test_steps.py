"""Whole requests on the simulated card, against its oracle: any misplaced token changes the reply."""

from unittest import mock

import pytest
from vllm import SamplingParams
from vllm.exceptions import VLLMValidationError

from tests.support import checkpoints
from tests.support.engines import (
    SMALL,
    assert_matches,
    card_engine,
    counter,
    cpu_engine,
    events,
    generate,
    reference_model,
    replies,
    tokens,
)
from tests.support.oracle import greedy
from vllm_spyre.core.scheduling.audit import StepMismatch
from vllm_spyre.core.scheduling.planner import Plan

NGRAM = {"method": "ngram", "num_speculative_tokens": 5, "prompt_lookup_min": 2, "prompt_lookup_max": 4}


def test_the_whole_context_is_usable_and_hits_equal_misses(tiny, card_log):
    flags = {"max_model_len": 1000, "max_num_seqs": 4, "max_num_batched_tokens": 192}
    with card_engine(tiny("granite"), card_log, "oracle", **flags) as llm:
        for length, reply in [(1, 999), (897, 103), (999, 1), (961, 39)]:
            assert replies(llm, [tokens(length)], max_tokens=reply) == [greedy(tokens(length), reply)]
        prompt = tokens(320)
        for blocks in range(6):
            llm.reset_prefix_cache()
            replies(llm, [[*prompt[: 64 * blocks], 9]])
            (result,) = generate(llm, [prompt])
            assert result.num_cached_tokens == 64 * min(blocks, 4)
            assert list(result.outputs[0].token_ids) == greedy(prompt, 4)


@pytest.mark.parametrize("preemption", [1, 0])
def test_a_small_cache_preempts_unless_that_is_off_and_every_reply_is_whole(preemption, tiny, card_log):
    prompts, env = [tokens(64, seed) for seed in range(4)], {"VLLM_SPYRE_PREEMPTION": str(preemption)}
    flags = {"max_model_len": 384, "max_num_seqs": 4, "num_gpu_blocks_override": 8, "disable_log_stats": False}
    with card_engine(tiny("granite"), card_log, "oracle", env, **flags) as llm:
        assert replies(llm, prompts, max_tokens=200) == [greedy(prompt, 200) for prompt in prompts]
        assert bool(counter(llm, "vllm:num_preemptions")) == preemption
        replies(llm, prompts[:1], max_tokens=200)
        (next_turn,) = generate(llm, [prompts[0] + greedy(prompts[0], 200)])
        assert next_turn.num_cached_tokens == (256 if preemption else 64)


@pytest.mark.parametrize("on_card", [False, True])
def test_prompt_logprobs_match_also_where_the_prompt_is_cached(on_card, tiny, card_log):
    folder, prompts = tiny("granite"), [tokens(length) for length in (1, 2, 64, 65, 200)]
    with card_engine(folder, card_log, **SMALL) if on_card else cpu_engine(folder, **SMALL) as llm:
        generate(llm, prompts[-1:], max_tokens=1)
        results = generate(llm, prompts, prompt_logprobs=2, logprobs=1, max_tokens=2)
    reference = reference_model(folder)
    for result in results:
        assert len(result.prompt_logprobs) == len(result.prompt_token_ids)
        assert_matches(reference, result, 0.02 if on_card else 1e-3)
    assert not on_card or len(events(card_log, "compile")) == 2


def test_prompt_logprobs_that_are_off_are_refused_by_name(tiny):
    name = "VLLM_SPYRE_PROMPT_LOGPROBS"
    with cpu_engine(tiny("llama"), {name: "off"}, **SMALL) as llm, pytest.raises(VLLMValidationError, match=name):
        generate(llm, [tokens(5)], prompt_logprobs=1)


def test_drafts_halve_the_steps_of_a_copy_and_change_no_token(tiny, card_log):
    """With one token allowed, each guess is right. The card checks that each draft row reads its true context."""
    env = {"CARD_TIME_SCALE": "0.2"}  # with no time on the card, a row's cost would be the host's noise
    with card_engine(tiny("granite"), card_log, "oracle", env, **SMALL | {"max_num_seqs": 8}) as llm:
        before = len(events(card_log, "decode"))
        assert replies(llm, [[7] * 60], allowed_token_ids=[7], max_tokens=100) == [[7] * 100]
        assert len(events(card_log, "decode")) - before <= 50
        prompt = tokens(50)
        assert replies(llm, [prompt], max_tokens=30) == [greedy(prompt, 30)]


def test_every_option_gives_the_same_reply_with_drafts(tiny):
    common = {"allowed_token_ids": [7, 8], "seed": 3, "max_tokens": 80, "logprobs": 1, "ignore_eos": True}
    options = [
        {"temperature": 0.6, "frequency_penalty": 0.05},
        {"temperature": 1.0, "min_p": 0.1, "logit_bias": {7: 2.0}},
        {"temperature": 0, "repetition_penalty": 1.2, "max_tokens": 13},
        {"temperature": 0, "allowed_token_ids": [1805], "stop": "young young young young young young young"},
        {"temperature": 0, "allowed_token_ids": [7, 9], "logit_bias": {9: 50}, "stop_token_ids": [9], "min_tokens": 21},
    ]
    results, accepted = [], []
    for env, flags in (({"VLLM_SPYRE_SPECULATION": "0"}, {}), ({}, {}), ({}, {"speculative_config": NGRAM})):
        with cpu_engine(tiny("llama"), env, disable_log_stats=False, **flags, **SMALL) as llm:
            scheduler = llm.llm_engine.engine_core.engine_core.scheduler
            scheduler.planner.meter.observe = lambda _: None  # so rows stay free, whatever the clock says
            results.append([generate(llm, [tokens(60)], **common | each)[0].outputs[0] for each in options])
            accepted.append(scheduler.counters["drafts.accepted"])
            assert counter(llm, "vllm:spec_decode_num_accepted_tokens") == (accepted[-1] if flags else 0)
            assert (scheduler.vllm_config.speculative_config is None) == (not flags)
    assert accepted[0] == 0 and min(accepted[1:]) > 40
    assert [reply.finish_reason for reply in results[0]] == ["length"] * 3 + ["stop"] * 2
    for plain, *drafted in zip(*results):
        for reply in drafted:
            assert (reply.token_ids, reply.text, len(reply.logprobs)) == (
                plain.token_ids,
                plain.text,
                len(plain.logprobs),
            )
            assert reply.cumulative_logprob == pytest.approx(plain.cumulative_logprob, abs=1e-2)


def test_values_that_are_not_finite_harm_no_other_request(tiny, tmp_path):
    """One token's embedding is NaN. Its request fails, and later ones reuse the blocks that it spoiled."""
    folder = checkpoints.copy(tiny("llama"), tmp_path)
    checkpoints.edit_weights(folder, lambda weights: weights["model.embed_tokens.weight"][666].fill_(float("nan")))
    with cpu_engine(folder, num_gpu_blocks_override=9, enable_prefix_caching=False, **SMALL) as llm:
        clean = replies(llm, [tokens(3), tokens(70)])
        results = generate(llm, [[666] * 380, tokens(3), [666] * 500])
        assert [result.outputs[0].finish_reason for result in results] == ["error", "length", "error"]
        assert replies(llm, [tokens(3), tokens(70)]) == clean


def test_a_slow_chunk_beats_in_every_layer(tiny, monkeypatch):
    beats = []
    monkeypatch.setattr("vllm_spyre.core.counters.Counters.beat", lambda _: beats.append(1))
    with cpu_engine(tiny("llama"), **SMALL) as llm:
        beats.clear()
        replies(llm, [tokens(100)], max_tokens=1)
    assert len(beats) == 2 + 1  # the layers, then the step


def test_a_step_that_advances_no_request_is_not_progress(tiny):
    with cpu_engine(tiny("llama"), **SMALL) as llm:
        engine = llm.llm_engine
        scheduler = engine.engine_core.engine_core.scheduler
        engine.add_request("stuck", {"prompt_token_ids": tokens(5)}, SamplingParams(max_tokens=3, ignore_eos=True))
        with mock.patch.object(scheduler.counters, "advance") as advance:
            with mock.patch.object(scheduler.planner, "plan", return_value=Plan()):
                engine.step()
                assert advance.call_count == 0
                with mock.patch("vllm_spyre.adapter.scheduler.generation._compiling", return_value=True):
                    engine.step()
                assert advance.call_count == 1
            engine.step()
            assert advance.call_count == 2


def test_a_hook_that_vllm_no_longer_calls_stops_the_engine(tiny):
    with cpu_engine(tiny("llama"), **SMALL | {"max_num_batched_tokens": 64}) as llm:
        scheduler = llm.llm_engine.engine_core.engine_core.scheduler
        scheduler._clip_prefill_chunk_end = lambda _request, _computed, count: count
        with pytest.raises(StepMismatch, match="the plan had 64"):
            generate(llm, [tokens(200)])
