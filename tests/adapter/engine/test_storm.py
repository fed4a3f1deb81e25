"""Seeded storms through vLLM's real scheduler and our runner. Every reply equals its solo run, and nothing is held."""

import random

import pytest
from vllm import SamplingParams
from vllm.sampling_params import StructuredOutputsParams

from tests.support.engines import EDGES, card_engine, counter, cpu_engine, events, generate, tokens
from vllm_spyre.adapter.inputs.allowance import SHARE

CONTEXT = 460  # no multiple of the chunk, or of a block
TIGHT = {"max_model_len": CONTEXT, "max_num_seqs": 6, "max_num_batched_tokens": 128, "num_gpu_blocks_override": 12}
TIGHT["disable_log_stats"] = False
BATCH_CONTEXT = {"VLLM_DT_MAX_BATCH_TKV_LIMIT": "1024"}
NGRAM = {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
OPTIONS = [
    {},
    {},
    {"temperature": 1.0},
    {"temperature": 0.7, "top_p": 0.9, "logprobs": 2},
    {"temperature": 1.3, "top_k": 5, "min_p": 0.05},
    {"temperature": 1.0, "top_k": 50000, "repetition_penalty": 1.3, "frequency_penalty": 0.5, "presence_penalty": 0.2},
    {"logit_bias": {100: 100.0}},
    {"allowed_token_ids": [1805, 1806, 1807], "temperature": 1.0},
    {"allowed_token_ids": [2, 77], "logit_bias": {2: 100.0}, "min_tokens": 1, "ignore_eos": False},
    {"bad_words": ["young", "the end"], "temperature": 0.5},
    {"prompt_logprobs": 1},
    {"structured_outputs": StructuredOutputsParams(regex="[a-f]{3}[0-9]{4}"), "ignore_eos": False},
]


def cases(rng, count):
    stems = [tokens(449, seed) for seed in range(3)]
    for _ in range(count):
        length, shared = rng.choice(EDGES), rng.choice((0, *EDGES))
        prompt = (rng.choice(stems)[:shared] + tokens(length, rng.random()))[:length]
        reply = min(rng.choice((1, 2, 11, 30, 70)), CONTEXT - length)
        options = {"temperature": 0, "ignore_eos": True, "max_tokens": reply, "seed": rng.randrange(99)}
        options["extra_args"] = {SHARE: rng.choice((None, 1, 1, 2))}
        yield prompt, SamplingParams(**options | rng.choice(OPTIONS))


def outcome(result):
    scored = [sorted(entry) for entry in (result.prompt_logprobs or [None])[1:]]
    return list(result.outputs[0].token_ids), result.outputs[0].finish_reason, scored


def held(worker):
    return len(worker.runner.requests), worker.runner.sampler.req_states.num_reqs


def storm(llm, seed, count):
    rng, engine = random.Random(seed), llm.llm_engine
    work = dict(enumerate(cases(rng, count)))
    # These come first and are never dropped. Any two outgrow the cache, so a preemption is certain.
    for number, options in enumerate(OPTIONS[2:6], count):
        work[number] = tokens(120, number), SamplingParams(max_tokens=270, ignore_eos=True, seed=number, **options)
    fuses = {number: rng.choice((0, 1, 2, 4, 8, 20, 60)) for number in range(0, count, 3)}  # steps until its abort
    waiting, live, finished = list(work), set(), {}
    while waiting or live:
        while waiting and (len(live) < 3 or rng.random() < 0.2 * (len(live) < 12)):
            live.add(number := waiting.pop())
            engine.add_request(str(number), {"prompt_token_ids": work[number][0]}, work[number][1])
        for number in sorted(live & fuses.keys()):
            if (fuse := fuses.pop(number)) > 0:
                fuses[number] = fuse - 1
            else:
                live.remove(number)
                engine.abort_request([str(number)])
        for result in engine.step():
            if result.finished and (number := int(result.request_id)) in live:
                live.remove(number)
                finished[number] = outcome(result)

    assert count // 3 < len(finished) < len(work) and counter(llm, "vllm:num_preemptions") > 0
    for number, found in finished.items():
        assert llm.reset_prefix_cache(), "a block is still held"
        assert found == outcome(generate(llm, [work[number][0]], work[number][1])[0]), work[number][1]
        assert found[1] in ("length", "stop")
    generate(llm, [[5]], max_tokens=1)  # brings the last of the endings to the worker
    assert max(llm.collective_rpc(held)[0]) <= 1


@pytest.mark.parametrize(("seed", "speculation"), [(1, None), (2, NGRAM)])
def test_on_the_card(seed, speculation, tiny, card_log):
    env = BATCH_CONTEXT | {"VLLM_ALLOW_INSECURE_SERIALIZATION": "1"}  # for collective_rpc
    options = TIGHT | {"speculative_config": speculation}
    with card_engine(tiny("granite"), card_log, "oracle", env, **options) as llm:
        storm(llm, seed, 120)
    assert len(events(card_log, "compile")) == 2


@pytest.mark.parametrize(("seed", "speculation"), [(3, None), (4, NGRAM)])
def test_on_the_cpu(seed, speculation, tiny, monkeypatch):
    monkeypatch.setattr("vllm_spyre.core.scheduling.planner.PATIENCE_S", 0)  # shares take places back at once
    with cpu_engine(tiny("granite-swa"), BATCH_CONTEXT, speculative_config=speculation, **TIGHT) as llm:
        storm(llm, seed, 60)
        scheduler = llm.llm_engine.engine_core.engine_core.scheduler
        assert scheduler.kv_cache_manager.block_pool.get_num_free_blocks() == TIGHT["num_gpu_blocks_override"] - 1
        assert not scheduler.queue.tickets
