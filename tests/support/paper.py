"""The planner and its queue on a paper engine, with a clock of its own."""

from dataclasses import dataclass
from itertools import islice

from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.costs import DecodeCost, Timing
from vllm_spyre.core.scheduling.decoding import Row
from vllm_spyre.core.scheduling.features import Feature
from vllm_spyre.core.scheduling.limits import Limits
from vllm_spyre.core.scheduling.planner import Planner, Prompt
from vllm_spyre.core.scheduling.shares import ShareQueue, Turn

CARD = Limits(
    max_model_len=32768, max_num_seqs=8, chunk=512, rows=8, max_batch_context=131072, blocks=8192, padded=True
)
COST = DecodeCost(fixed=0.042, per_row=0.0, per_slot=1.2e-6)
ALL = frozenset(Feature)


@dataclass(eq=False)
class Job:
    id: str
    prompt: int
    reply: int
    share: object
    turn: Turn
    done: int = 0
    made: int = 0
    served: float = 0.0
    pause: float = 0.0
    first_token: float | None = None

    @property
    def length(self):
        return self.prompt + self.made

    @property
    def decoding(self):
        return geometry.is_decoding(self.done, self.length, self.prompt)


class Engine:
    """Every draft is wrong, though it is offered as certain."""

    def __init__(self, limits=CARD, chunk_s=0.2, drafts=0, features=ALL, interleaving=True, cost=COST):
        self.limits, self.chunk_s, self.drafts, self.cost = limits, chunk_s, drafts, cost
        self.planner, self.queue = Planner(limits, features, interleaving), ShareQueue()
        self.now, self.jobs, self.running, self.count, self.preempted = 0.0, {}, [], 0, []

    def add(self, prompt, reply, share=None, priority=0):
        self.count += 1
        name, turn = str(self.count), Turn(priority, self.now + self.count * 1e-9)
        job = self.jobs[name] = Job(name, prompt, reply, share or name, turn)
        self.queue.add(job, job.share, turn)
        return job

    def step(self):
        """Runs one plan, and checks it against the device's limits."""
        while victim := self.planner.victim(*self._state(), 9999, self.now):
            job = self.jobs[victim]
            self.running.remove(job)
            self.preempted.append(job)
            job.done = 0
            self.queue.add(job, job.share, job.turn, first=True)
        plan = self.planner.plan(*self._state(), 9999, self.now, lambda _: [1.0] * self.drafts)
        assert plan.prompts or plan.rows
        assert not self.limits.padded or len(plan.prompts) + bool(plan.rows) == 1
        served = self._decode(plan) + self._prefill(plan)
        assert len(self.running) <= self.limits.max_num_seqs
        for job in served:
            job.made, job.pause, job.served = job.made + 1, max(job.pause, self.now - job.served), self.now
            job.first_token = job.first_token or self.now
            if job.made == job.reply:
                del self.jobs[job.id]
                self.running.remove(job)
        return plan

    def _state(self):
        line = self.queue if self.planner.packs else (job for job, _ in self.queue.heads())
        waiting = [(job, self.queue.turn(job), False) for job in islice(line, 32)]
        running = [(job, job.turn, True) for job in self.running if not job.decoding]
        prompts = [Prompt(j.id, j.done, j.length, 1, runs, j.share, turn) for j, turn, runs in running + waiting]
        return prompts, [Row(j.id, j.length, j.served, j.share, j.turn.priority) for j in self.running if j.decoding]

    def _decode(self, plan):
        served, count = [self.jobs[name] for name in plan.rows], sum(plan.rows.values())
        longest = max((job.length + plan.rows[job.id] - 1 for job in served), default=0)
        assert count <= self.limits.rows and count * geometry.width(longest) <= self.limits.max_batch_context
        if not plan.prompts:
            slots = geometry.decode_slots(self.limits, count, longest, sum(j.length * plan.rows[j.id] for j in served))
            self.planner.meter.observe(Timing(count, slots, self.cost.of(count, slots)))
            self.now += self.cost.of(count, slots)
        for job in served:
            job.done += 1
        return served

    def _prefill(self, plan):
        jobs, tokens = [self.jobs[prompt.id] for prompt in plan.prompts], 0
        for job in jobs:
            if job in self.queue:
                job.turn = self.queue.turn(job)
                self.queue.remove(job, self.now)
                self.running.append(job)
            start, job.done = job.done, geometry.chunk_end(self.limits, job.done, job.length)
            job.served, tokens = self.now + self.chunk_s, tokens + job.done - start
        assert tokens <= self.limits.chunk
        self.now += self.chunk_s * bool(jobs)
        return [job for job in jobs if job.done == job.length]
