"""The planner, on a paper engine with a clock of its own."""

from dataclasses import dataclass, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.limits import Limits
from vllm_spyre.core.scheduling.planner import OVERTAKES, Planner, Prompt, Row

CARD = Limits(
    max_model_len=32768, max_num_seqs=8, chunk=512, rows=8, max_batch_context=131072, blocks=8192, padded=True
)


@dataclass
class Job:
    id: str
    prompt: int
    reply: int
    arrival: float
    done: int = 0
    made: int = 0
    served: float = 0.0
    pause: float = 0.0


class Engine:
    def __init__(self, limits, chunk_s=0.2, drafts=0, **options):
        self.limits, self.chunk_s, self.drafts = limits, chunk_s, drafts
        self.planner, self.now, self.jobs, self.count = Planner(limits, **options), 0.0, {}, 0

    def add(self, prompt, reply):
        self.count += 1
        job = self.jobs[str(self.count)] = Job(str(self.count), prompt, reply, self.now + self.count * 1e-9)
        return job

    def step(self):
        """Runs one plan, and checks it against the device's limits."""
        limits, jobs = self.limits, self.jobs.values()
        prompts = [Prompt(j.id, j.done, j.prompt, 1, j.done > 0, j.arrival) for j in jobs if not j.made]
        rows = [Row(j.id, j.prompt + j.made, j.served, self.drafts) for j in jobs if j.made]
        plan = self.planner.plan(prompts, rows, 9999, self.now)
        assert plan.prompt or plan.rows
        assert not (limits.padded and plan.prompt and plan.rows)
        served, count = [self.jobs[name] for name in plan.rows], sum(plan.rows.values())
        longest = max((j.prompt + j.made + plan.rows[j.id] - 1 for j in served), default=0)
        assert count <= limits.rows and count * geometry.width(longest) <= limits.max_batch_context
        self.now += self.chunk_s if plan.prompt else 0.042 + 1.2e-6 * count * longest
        if plan.prompt:
            job = self.jobs[plan.prompt.id]
            job.done, job.served = geometry.chunk_end(limits, job.done, job.prompt), self.now
            served += [job] * (job.done == job.prompt)
        assert sum(j.done > 0 for j in jobs) <= limits.max_num_seqs
        for job in served:
            job.made, job.pause, job.served = job.made + 1, max(job.pause, self.now - job.served), self.now
            if job.made == job.reply:
                del self.jobs[job.id]
        return plan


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
    engine = Engine(limits, chunk_s, drafts, switching=switching, interleaving=interleaving)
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
    engine = Engine(CARD, switching=switching)
    long = engine.add(20000, 1)
    engine.step()
    short = engine.add(100, 1)
    plan = engine.step()
    assert (plan.prompt.id, plan.switched) == ((short.id, True) if switching else (long.id, False))


def test_a_long_prompt_gets_its_share_beside_endless_short_ones():
    engine = Engine(CARD)
    long = engine.add(10 * 512, 1)
    for _ in range(10 * (OVERTAKES + 1)):
        engine.add(50, 1)
        engine.step()
    assert long.made == 1


def test_short_rows_do_not_pay_for_a_long_one_and_it_still_moves():
    engine = Engine(CARD)
    long, *shorts = (engine.add(prompt, 100) for prompt in (16000, *[300] * 7))
    plans = [engine.step() for _ in range(150)]
    assert max(len(plan.rows) for plan in plans if long.id in plan.rows) < 8
    assert sum(len(plan.rows) == 7 for plan in plans) > 80
    assert long.made > 3 and max(job.pause for job in (long, *shorts)) < 1.5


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
    planner, row = Planner(CARD), [Row("row", 100, served=0.0)]
    waiting = [Prompt("large", 0, 640, 10, False, 0.0), Prompt("small", 0, 64, 1, False, 1.0)]
    chosen = [planner.plan(waiting, row, free_blocks=5, now=0.0).prompt for _ in range(OVERTAKES + 2)]
    assert chosen == [waiting[1]] * OVERTAKES + [None, None]
    assert planner.plan(waiting, row, free_blocks=11, now=0.0).prompt == waiting[0]


def test_priority_outranks_length():
    waiting = [Prompt("short", 0, 64, 1, False, 0.0), Prompt("urgent", 0, 4000, 63, False, 1.0, priority=-1)]
    assert Planner(CARD).plan(waiting, [], 9999, 0.0).prompt.id == "urgent"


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
