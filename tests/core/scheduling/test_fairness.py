"""The guarantees in docs/scheduling.md."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.paper import ALL, CARD, Engine
from vllm_spyre.core.scheduling.costs import DecodeCost
from vllm_spyre.core.scheduling.features import Feature
from vllm_spyre.core.scheduling.planner import OVERTAKES, PATIENCE_S

WIDE = replace(CARD, max_num_seqs=32, rows=32)
NO_PREEMPTION = ALL - {Feature.PREEMPTION}
LENGTHS = st.one_of(st.integers(1, 1000), st.integers(1, 32000))
COSTS = st.builds(DecodeCost, st.sampled_from([0.001, 0.042, 1.0]), st.sampled_from([0.0, 0.002]), st.just(1.2e-6))


@settings(max_examples=60)
@given(st.lists(st.tuples(LENGTHS, st.integers(20, 90)), min_size=2, max_size=32), COSTS, st.booleans())
def test_no_stream_gets_under_half_the_steps_of_another(requests, cost, padded):
    """While both decode. The three steps allow for rounds that had begun, or are not over."""
    engine = Engine(replace(WIDE, chunk=32768, padded=padded), cost=cost)
    for prompt, reply in requests:
        engine.add(prompt, reply)
    steps, at_start = Counter(), {}
    while engine.jobs:
        steps.update(engine.step().rows.keys())
        decoding = [job.id for job in engine.running if job.decoding]
        for later in decoding:
            at_start.setdefault(later, steps.copy())
        for position, later in enumerate(decoding):
            for earlier in decoding[:position]:
                since = [steps[name] - at_start[later][name] for name in (earlier, later)]
                assert max(since) <= 2 * min(since) + 3


@pytest.mark.parametrize("length", [1500, 2500, 5000, 12000, 32000])
def test_a_long_request_has_half_the_rate_of_twenty_short_ones_which_do_not_pay_for_its_width(length):
    engine = Engine(WIDE)
    long, short, *_ = (engine.add(prompt, 500) for prompt in (length, *[400] * 20))
    while not all(job.made for job in engine.jobs.values()):
        engine.step()
    before, began, goal = short.made, engine.now, long.made + 100
    while long.made < goal:
        engine.step()
    assert short.made - before <= 2 * 100 + 3
    apart = 2 * engine.cost.of(20, 20 * short.length) + engine.cost.of(1, long.length)
    assert (engine.now - began) / (short.made - before) < 1.1 * apart / 2


@settings(max_examples=40)
@given(
    batches=st.lists(st.tuples(st.integers(1, 1000), st.sampled_from([1, 5, 900])), min_size=1, max_size=3),
    chunks=st.integers(1, 5),
    head_start=st.integers(0, 80),
    padded=st.booleans(),
    switching=st.booleans(),
)
def test_a_question_never_waits_for_a_batch(batches, chunks, head_start, padded, switching):
    features = ALL if switching else ALL - {Feature.PREFILL_SWITCHING}
    engine = Engine(replace(CARD, padded=padded), features=features)
    for number, (prompt, reply) in enumerate(batches):
        for _ in range(200):
            engine.add(prompt, reply, share=f"batch {number}")
    for _ in range(head_start):
        engine.step()
    question, asked = engine.add(chunks * CARD.chunk, 1), engine.now
    while not question.made:
        engine.step()
    turns = chunks + 2 * len(batches)  # a prompt of each batch may be ahead of it
    assert engine.now - asked < PATIENCE_S + turns * (OVERTAKES + 1) * (engine.chunk_s + 0.06)
    assert len(engine.preempted) <= len(batches)


@pytest.mark.parametrize("features", [ALL, NO_PREEMPTION])
def test_a_batch_that_is_alone_takes_the_places_and_a_question_still_gets_one(features):
    engine = Engine(features=features)
    batch = [engine.add(100, 900, share="batch") for _ in range(50)]
    for _ in range(40):
        engine.step()
    assert len(engine.running) == CARD.max_num_seqs - (features is NO_PREEMPTION)
    question, asked = engine.add(100, 5), engine.now
    while engine.jobs:
        engine.step()
    assert question.first_token - asked < PATIENCE_S + 0.5
    assert len(engine.preempted) == (features is ALL) and all(job.made == 900 for job in batch)


def test_batches_come_to_equal_places():
    engine = Engine()
    for share, prompt in (("first", 50), ("second", 1500)):
        for number in range(300):
            engine.add(prompt, 20 + number % 7, share)
        for _ in range(200):
            engine.step()
    assert 3 <= sum(job.share == "second" for job in engine.running) <= 5


def test_an_urgent_request_takes_the_next_free_place_and_is_never_preempted_for_a_less_urgent_one():
    engine = Engine()
    for number in range(4000):
        engine.add(50, 10 + number % 9)
    while len(engine.running) < CARD.max_num_seqs:
        engine.step()
    urgent = [engine.add(3000, 200, share="urgent", priority=-1) for _ in range(CARD.max_num_seqs)]
    admitted = []
    while urgent[0].id in engine.jobs:
        admitted += [prompt.id for prompt in engine.step().prompts if not prompt.running]
    assert admitted == [job.id for job in urgent] and not engine.preempted
