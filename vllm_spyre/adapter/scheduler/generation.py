"""Schedule a decoder's steps: vLLM's requests become the planner's prompts and rows, and its plan their tokens."""

import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from vllm.v1.core.sched.interface import PauseState
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.engine import FinishReason
from vllm.v1.request import Request, RequestStatus

from vllm_spyre.adapter.engine.images import Images
from vllm_spyre.adapter.engine.outputs import StepOutput, rejection
from vllm_spyre.adapter.inputs import structured
from vllm_spyre.adapter.scheduler import prefixes
from vllm_spyre.adapter.scheduler.steering import SteeredScheduler
from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.costs import Timing
from vllm_spyre.core.scheduling.decoding import Row
from vllm_spyre.core.scheduling.drafts import Drafter
from vllm_spyre.core.scheduling.features import Feature
from vllm_spyre.core.scheduling.limits import Limits
from vllm_spyre.core.scheduling.planner import Plan, Planner, Prompt
from vllm_spyre.core.scheduling.shares import Turn

WINDOW = 32  # waiting shares that a plan looks at, so that its cost does not grow with the queue


class SpyreScheduler(SteeredScheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        assert isinstance(self.deployment.limits, Limits)
        self.limits = self.deployment.limits
        settings = self.deployment.settings
        features = settings.features() - self.counters.failed_features()
        self.images = Images(self.vllm_config) if self.vllm_config.model_config.supports_multimodal_inputs else None
        self.planner = Planner(self.limits, features, settings.cp_interleave_steps, images=self.images is not None)
        if not (self.planner.preemption and self.planner.switching):
            prefixes.restrict(self.kv_cache_manager, replies=self.planner.preemption, half_done=self.planner.switching)
        for timing in self.counters.self_test_timings():
            self._observe(timing)
        self.speculation = self.deployment.speculation if Feature.SPECULATION in features else None
        self.max_num_encoder_input_tokens = self.limits.max_num_seqs * self.limits.max_model_len  # images come encoded
        if self.deployment.http:
            structured.prepare_llguidance(self.structured_output_manager)
        self._served: dict[str, float] = {}
        self._drafters: dict[str, Drafter] = {}
        self._decode_began: float | None = None  # while a step with no prompt runs

    def schedule(self, throttle_prefills: bool = False) -> SchedulerOutput:
        now = time.monotonic()
        self._served.update(dict.fromkeys(self._tokens, now))
        for request_id in self.finished_req_ids:
            self._forget(request_id)
        plan = self._plan(now)

        tokens = dict(plan.rows)
        for request_id, count in tokens.items():
            if count > 1:
                self.requests[request_id].spec_token_ids = self._drafters[request_id].guess(count - 1)
        for prompt in plan.prompts:
            done = prompt.done if prompt.running else prefixes.hit(self.kv_cache_manager, self.requests[prompt.id])
            tokens[prompt.id] = geometry.chunk_end(self.limits, done, prompt.length, prompt.scored) - done
        self.counters.add("switches", plan.switched)
        # vLLM would pad a one-token prefill with drafts, to suit its own graphs.
        self.num_spec_tokens = 0
        admitted = [prompt.id for prompt in plan.prompts if not prompt.running]
        output = self._carry_out(tokens, admitted, exact=self.limits.padded)
        self.num_spec_tokens = self.vllm_config.num_scheduled_spec_tokens
        self._send_latest_tokens(output)
        self._decode_began = now if plan.rows and not plan.prompts else None
        return output

    def _plan(self, now: float) -> Plan:
        while True:
            prompts, rows = self._under_way()
            free_places = self.limits.max_num_seqs - len(self.running)
            if self.queue and (free_places or self.planner.can_take_back(prompts, rows)):
                prompts += self._ready(several=self.planner.packs and free_places > 1)
            free_blocks = self.kv_cache_manager.block_pool.get_num_free_blocks()
            if not self.planner.preemption:
                free_blocks -= sum(self._blocks_to_take(self.requests[row.id], row.length - 1) for row in rows)
            victim = self.planner.victim(prompts, rows, free_blocks, now)
            if victim is None or self.pause_state != PauseState.UNPAUSED:
                return self.planner.plan(prompts, rows, free_blocks, now, self._odds)
            self.running.remove(self.requests[victim])
            self._preempt_request(self.requests[victim], now)

    def _under_way(self) -> tuple[list[Prompt], list[Row]]:
        prompts, rows = [], []
        for request in self.running:
            request_id, stored, known = request.request_id, request.num_computed_tokens, request.num_tokens
            share, turn = self.queue.tickets[request_id]
            if geometry.is_decoding(stored, known, request.num_prompt_tokens):
                rows.append(Row(request_id, known, self._served[request_id], share, turn.priority))
            else:
                prompts.append(self._prompt(request, turn, running=True, done=stored, held=stored))
        return prompts, rows

    def update_from_output(self, scheduler_output: SchedulerOutput, model_runner_output: StepOutput) -> Any:
        if self._decode_began and (rows := scheduler_output.total_num_scheduled_tokens):
            self._observe(Timing(rows, model_runner_output.slots, time.monotonic() - self._decode_began))
        by_client = super().update_from_output(scheduler_output, model_runner_output)
        if scheduler_output.has_structured_output_requests:
            # When a grammar reaches its back end's limits, vLLM gives no cause, which makes a 500.
            for output in chain.from_iterable(batch.outputs for batch in by_client.values()):
                if output.finish_reason == FinishReason.ERROR and output.error is None:
                    output.error = rejection("structured_outputs is too complex to follow. Simplify it.")
        return by_client

    def _observe(self, timing: Timing) -> None:
        self.planner.meter.observe(timing)
        self.counters.record_cost(self.planner.meter.cost)

    def make_spec_decoding_stats(self, stats: Any, num_draft_tokens: int, num_accepted_tokens: int, **more: int) -> Any:
        self.counters.add("drafts", num_draft_tokens)
        self.counters.add("drafts.accepted", num_accepted_tokens)
        if self.vllm_config.speculative_config is None:  # then vLLM has no metrics for them
            return None
        return super().make_spec_decoding_stats(stats, num_draft_tokens, num_accepted_tokens, **more)

    def _handle_stopped_request(self, request: Request) -> bool:
        """Between two inputs, a streaming request holds nothing. It comes back as new, with its prefix hit."""
        finished = super()._handle_stopped_request(request)
        if not finished:
            self._free_request_blocks(request)
            self.encoder_cache_manager.free(request)
            request.num_computed_tokens = 0
            self.reset_preempted_req_ids.add(request.request_id)  # the workers release it
            self._forget(request.request_id)
        return finished

    def _preparing(self) -> bool:
        if self.running:
            return False
        encoding = self.images is not None and self.images.busy()
        return encoding or any(map(_compiling, self.waiting))

    def _ready(self, several: bool) -> Iterator[Prompt]:
        """The first in line whose grammars are compiled and images encoded: one of each share, or `several`."""
        shares = self.queue.shares
        if several:
            in_line = ((request, shares.turn(request)) for request in shares.in_turn(_can_start))
        else:
            in_line = ((request, turn) for request, turn in shares.heads() if _can_start(request))
        for request, turn in islice(in_line, WINDOW):
            if not self.images or self.images.ready(request, self.grammar_compile_error_reqs):
                cached, in_use = prefixes.estimate(self.kv_cache_manager, request)
                yield self._prompt(request, turn, running=False, done=cached, held=in_use)

    def _prompt(self, request: Request, turn: Turn, running: bool, done: int, held: int) -> Prompt:
        share, _ = self.queue.tickets[request.request_id]
        scored = request.sampling_params.prompt_logprobs is not None and not request.num_output_tokens
        blocks = self._blocks_to_take(request, held)
        return Prompt(request.request_id, done, request.num_tokens, blocks, running, share, turn, scored)

    def _blocks_to_take(self, request: Request, held: int) -> int:
        """Beyond those of its first `held` tokens. A request that cannot be preempted needs all that it may come to."""
        length = request.num_tokens if self.planner.preemption else request.num_tokens + self._room(request)
        return geometry.blocks_for(length) - geometry.blocks_for(held)

    def _room(self, request: Request) -> int:
        """How many more tokens it may store. Its last is never fed."""
        return min(request.max_tokens - request.num_output_tokens, self.limits.max_model_len - request.num_tokens) - 1

    def _odds(self, request_id: str) -> list[float]:
        request = self.requests[request_id]
        if self.speculation is None or request.use_structured_output:
            return []
        if request_id not in self._drafters:
            self._drafters[request_id] = Drafter(self.speculation)
        self._drafters[request_id].read(request.all_token_ids)
        return self._drafters[request_id].odds()[: self._room(request)]

    def _send_latest_tokens(self, output: SchedulerOutput) -> None:
        """Every rank learns what was sampled from here, so only one has to sample."""
        cached = output.scheduled_cached_reqs
        for request_id, stored in zip(cached.req_ids, cached.num_computed_tokens):
            request: Request = self.requests[request_id]
            decoding = geometry.is_decoding(stored, request.num_tokens, request.num_prompt_tokens)
            cached.new_token_ids.append([request.all_token_ids[stored]] if decoding else [])

    def _forget(self, request_id: str) -> None:
        self._served.pop(request_id, None)
        self._drafters.pop(request_id, None)
        if self.images:
            self.images.forget(request_id)


def _can_start(request: Request) -> bool:
    return request.status != RequestStatus.WAITING_FOR_STREAMING_REQ and not _compiling(request)


def _compiling(request: Request) -> bool:
    structured = request.structured_output_request
    return structured is not None and structured.grammar is None
