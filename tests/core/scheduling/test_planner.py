"""Which prompt advances, and when the rows decode."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.paper import ALL, CARD, Engine
from vllm_spyre.core.scheduling.decoding import Row
from vllm_spyre.core.scheduling.features import Feature
from vllm_spyre.core.scheduling.planner import OVERTAKES, Planner, Prompt
from vllm_spyre.core.scheduling.shares import Turn


def features(switching):
    return ALL if switching else ALL - {Feature.PREFILL_SWITCHING}


def waiting(name, length, blocks, since, priority=0):
    return Prompt(name, 0, length, blocks, False, name, Turn(priority, since))


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(1, 1900), st.integers(1, 30), st.integers(0, 5)), min_size=1, max_size=20),
    st.sampled_from([2048, 4096, 131072]),
    st.sampled_from([0.01, 0.2, 5.0]),
    st.tuples(st.booleans(), st.booleans(), st.booleans(), st.integers(0, 5)),
)
def test_every_step_is_legal_and_every_request_finishes(arrivals, max_batch_context, chunk_s, switches):
    padded, switching, interleaving, drafts = switches
    limits = replace(CARD, max_model_len=2048, chunk=128, max_batch_context=max_batch_context, padded=padded)
    engine = Engine(limits, chunk_s, drafts, features(switching), interleaving)
    steps = 0
    for prompt, reply, gap in arrivals:
        engine.add(prompt, reply)
        for _ in range(gap):
            steps += bool(engine.jobs and engine.step())
    while engine.jobs:
        steps += 1
        assert not engine.step().switched or switching
    assert steps <= sum(-(-prompt // 128) + reply for prompt, reply, _ in arrivals)


@pytest.mark.parametrize("switching", [True, False])
def test_a_short_prompt_goes_between_a_long_ones_chunks_unless_that_is_off(switching):
    engine = Engine(features=features(switching))
    long = engine.add(20000, 1)
    engine.step()
    short = engine.add(100, 1)
    plan = engine.step()
    assert (plan.prompts[0].id, plan.switched) == ((short.id, True) if switching else (long.id, False))


def test_a_long_prompt_gets_its_share_beside_endless_short_ones():
    engine = Engine(CARD)
    long = engine.add(10 * 512, 1)
    for _ in range(10 * (OVERTAKES + 1)):
        engine.add(50, 1)
        engine.step()
    assert long.made == 1


@pytest.mark.parametrize("chunk_s", [0.1, 0.2, 0.4, 0.8])
def test_a_stream_outlasts_a_burst_whatever_a_chunk_costs(chunk_s):
    engine = Engine(CARD, chunk_s)
    stream = engine.add(100, 60)
    engine.step()
    for _ in range(7):
        engine.add(1500, 5)
    while engine.jobs:
        engine.step()
    assert stream.pause < 1.2


def test_nobody_passes_the_oldest_prompt_for_ever_when_blocks_are_short():
    planner, row = Planner(CARD, ALL), [Row("row", 100, 0.0, "row")]
    prompts = [waiting("large", 640, 10, 0.0), waiting("small", 64, 1, 1.0)]
    chosen = [planner.plan(prompts, row, free_blocks=5, now=0.0).prompts for _ in range(OVERTAKES + 2)]
    assert chosen == [(prompts[1],)] * OVERTAKES + [(), ()]
    assert planner.plan(prompts, row, free_blocks=11, now=0.0).prompts == (prompts[0],)


def test_priority_outranks_length_and_its_place_is_kept_while_blocks_are_short():
    prompts = [waiting("short", 64, 1, 0.0), waiting("urgent", 4000, 63, 1.0, priority=-1)]
    assert Planner(CARD, ALL).plan(prompts, [], 9999, 0.0).prompts == (prompts[1],)
    assert Planner(CARD, ALL).plan(prompts, [Row("row", 100, 0.0, "row")], 20, 0.0).prompts == ()


def test_a_draft_never_takes_the_last_blocks():
    row = [Row("row", 64, 0.0, "row")]
    tokens = [Planner(CARD, ALL).plan([], row, free, 0.0, lambda _: [1.0]).rows["row"] for free in (0, 1)]
    assert tokens == [1, 2]


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("head_start", [0, 1])
def test_the_smoke_tests_crowd_goes_between_a_long_prompts_chunks(padded, head_start):
    engine = Engine(replace(CARD, padded=padded))
    engine.add(3 * 512, 4)
    for _ in range(head_start):
        engine.step()
    for _ in range(6):
        engine.add(40, 4)
    plans = []
    while engine.jobs:
        plans.append(engine.step())
    assert any(plan.switched for plan in plans)


CPU = replace(CARD, padded=False)


@pytest.mark.parametrize("share", [None, "batch"])
def test_the_cpu_packs_a_burst_of_short_prompts_up_to_the_chunk_and_the_places(share):
    engine = Engine(CPU)
    for _ in range(12):
        engine.add(100, 9, share)
    assert [len(engine.step().prompts) for _ in range(3)] == [5, 3, 0]


def test_packing_takes_no_more_blocks_than_are_free_and_leaves_out_images_and_scored_prompts():
    prompts = [waiting(str(number), 64, 1, number) for number in range(6)]
    assert Planner(CPU, ALL).plan(prompts, [], 5, 0.0).prompts == tuple(prompts[:3])
    assert Planner(CPU, ALL, images=True).plan(prompts, [], 99, 0.0).prompts == (prompts[0],)
    assert len(Planner(CPU, ALL).plan([each._replace(scored=True) for each in prompts], [], 99, 0.0).prompts) == 1


def test_a_question_is_packed_before_the_rest_of_anothers_batch():
    engine = Engine(CPU)
    for _ in range(10):
        engine.add(200, 9, "batch")
    question = engine.add(200, 9)
    assert [prompt.id for prompt in engine.step().prompts] == ["1", question.id]
