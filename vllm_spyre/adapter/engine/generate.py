"""One step of generation: vLLM's messages become spans, and logits become tokens."""

from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput
from vllm.v1.outputs import LogprobsLists, LogprobsTensors

from vllm_spyre.adapter.engine import images
from vllm_spyre.adapter.engine.outputs import StepOutput, failure
from vllm_spyre.adapter.engine.sampler import Sample, Sampler
from vllm_spyre.core.counters import Stopwatch
from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.geometry import Span
from vllm_spyre.core.scheduling.limits import JUNK_BLOCK, Limits
from vllm_spyre.device.backend import Decoder
from vllm_spyre.device.models import image_embeds
from vllm_spyre.device.sampling import logprobs


@dataclass
class _Request:
    id: str
    params: SamplingParams
    prompt: int  # its length
    tokens: list[int]  # those fed so far or still to prefill, then this step's drafts
    blocks: list[int]
    images: list[image_embeds.EncodedImage]
    prompt_scores: list[logprobs.Score] | None  # None where they are not wanted

    def span(self, start: int, count: int, decoding: bool) -> Span:
        every = decoding or self.prompt_scores is not None
        logits = count if every else int(start + count == len(self.tokens))
        return Span(self.tokens, self.blocks, start, start + count, logits, decoding)


@dataclass
class _Turn:
    """A request's part in a step."""

    request: _Request
    span: Span
    row: int = 0  # of the logits for its next token
    samples: list[Sample] = field(default_factory=list)


class Generation:
    tasks = ("generate",)

    def __init__(self, config: VllmConfig, decoder: Decoder, limits: Limits, watch: Stopwatch, samples: bool) -> None:
        self.decoder = decoder
        self.limits = limits
        self.watch = watch
        self.sampler = Sampler(config) if samples else None
        # A vision model's graphs take embeddings in every call.
        self._table = decoder.embedding if config.model_config.is_multimodal_model else None
        self.requests: dict[str, _Request] = {}
        self._pending: tuple[list[_Turn], torch.Tensor] = ([], torch.empty(0))
        self._slots = 0  # of the pending step

    @property
    def text_embed(self) -> image_embeds.Embed | None:
        """For a step with no image."""
        return self._table and image_embeds.embedder(self._table)

    def warm_up(self) -> None:
        self.decoder.warm_up(self.text_embed)

    def probe(self) -> None:
        """One token, stored in the junk block."""
        span = Span([1], [JUNK_BLOCK], start=0, end=1, logits=1, decoding=False)
        self.decoder.run([span], self._table and image_embeds.embedder(self._table, (), span.start, span.end))

    def execute(self, step: SchedulerOutput) -> StepOutput | None:
        """None asks vLLM for the step's grammar masks, which it then brings to `sample`."""
        for request_id in (*step.finished_req_ids, *(step.preempted_req_ids or ())):
            self._release(request_id)
        if not (turns := self._turns(step)):
            self.watch.rest()
            return StepOutput(req_ids=[])
        spans, last = [turn.span for turn in turns], turns[-1]
        encoded_images = () if last.span.decoding else last.request.images
        embed = self._table and image_embeds.embedder(self._table, encoded_images, last.span.start, last.span.end)
        self.watch.start()
        self._pending = (turns, self.decoder.run(spans, embed))
        useful, padding = geometry.slots_paid(self.limits, spans)
        self.watch.stop("decode" if last.span.decoding else "prefill", useful, padding)
        self._slots = useful + padding
        return None if step.has_structured_output_requests else self.sample(None)

    @torch.inference_mode()
    def sample(self, grammar: GrammarOutput | None) -> StepOutput:
        (turns, logits), self._pending = self._pending, ([], torch.empty(0))
        output = StepOutput(req_ids=[turn.request.id for turn in turns], slots=self._slots)
        if self.sampler is None:
            return output
        for turn, stop in zip(turns, accumulate(turn.span.logits for turn in turns)):
            turn.row = stop - (turn.span.logits if turn.span.decoding else 1)
            if turn.request.prompt_scores is not None:
                self._score_prompt(turn, self.sampler.normalised(logits[stop - turn.span.logits : stop]), output)
        self._sample_with_drafts(self.sampler, turns, logits, _grammar_masks(grammar), output)

        for turn in turns:
            if turn.request.id in output.failures:
                turn.samples.clear()
                output.prompt_logprobs_dict.pop(turn.request.id, None)
        output.sampled_token_ids = [[sample.token for sample in turn.samples] for turn in turns]
        found = [sample.score for turn in turns for sample in turn.samples]
        if any(found):
            starts = list(accumulate((len(turn.samples) for turn in turns), initial=0))
            output.logprobs = LogprobsLists(*logprobs.stack(found), starts)
        return output

    def _turns(self, step: SchedulerOutput) -> list[_Turn]:
        """Decoding requests first."""
        counts, turns = step.num_scheduled_tokens, []
        for new in step.scheduled_new_reqs:  # a preempted request comes back as new, its reply included
            self._release(new.req_id)
            tokens, start = list(new.prefill_token_ids), new.num_computed_tokens
            scored = new.sampling_params.prompt_logprobs is not None and len(tokens) == new.prompt_len
            encoded_images, blocks = images.encoded(new.mm_features), list(new.block_ids[0])
            request = _Request(
                new.req_id, new.sampling_params, new.prompt_len, tokens, blocks, encoded_images, [] if scored else None
            )
            self.requests[request.id] = request
            decoding = geometry.is_decoding(start, len(tokens), request.prompt)
            turns.append(_Turn(request, request.span(start, counts[request.id], decoding)))
        cached = step.scheduled_cached_reqs
        for request_id, start, latest, blocks in zip(
            cached.req_ids, cached.num_computed_tokens, cached.new_token_ids, cached.new_block_ids
        ):
            request = self.requests[request_id]
            request.blocks += blocks[0] if blocks else ()
            if latest:
                request.tokens[start:] = latest + step.scheduled_spec_decode_tokens.get(request_id, [])
                request.images = []
            turns.append(_Turn(request, request.span(start, counts[request_id], decoding=bool(latest))))
        return sorted(turns, key=lambda turn: not turn.span.decoding)

    def _sample_with_drafts(
        self,
        sampler: Sampler,
        turns: list[_Turn],
        logits: torch.Tensor,
        masks: dict[str, np.ndarray],
        output: StepOutput,
    ) -> None:
        """Sample for each request, then again for those whose draft was what they sampled. That is exact."""
        sampling = []
        for turn in turns:
            request = turn.request
            if turn.span.end < len(request.tokens) or request.id in output.failures:
                continue
            known = turn.span.start + 1 if turn.span.decoding else turn.span.end
            if request.id not in sampler and (
                error := sampler.admit(request.id, request.tokens[:known], request.prompt, request.params)
            ):
                output.failures[request.id] = error
            else:
                sampling.append(turn)
        while sampling:
            rows = logits if len(sampling) == len(logits) else logits[[turn.row for turn in sampling]]
            results = sampler.next_tokens([turn.request.id for turn in sampling], rows, masks)
            confirmed = []
            for turn, result in zip(sampling, results):
                if not isinstance(result, Sample):
                    output.failures[turn.request.id] = result
                    continue
                turn.samples.append(result)
                following = turn.span.start + len(turn.samples)
                if turn.span.decoding and following < turn.span.end and turn.span.tokens[following] == result.token:
                    turn.row += 1
                    confirmed.append(turn)
            sampling = confirmed

    def _score_prompt(self, turn: _Turn, rows: list[logprobs.Row], output: StepOutput) -> None:
        request, found = turn.request, turn.request.prompt_scores or []
        if not all(row.finite() for row in rows):
            output.failures[request.id] = failure("The prompt cannot be scored: the logits are not finite.")
            return
        following = request.tokens[turn.span.start + 1 : turn.span.end + 1]
        found += (row.score(token, request.params.prompt_logprobs) for row, token in zip(rows, following))
        request.prompt_scores = found
        if turn.span.end == request.prompt:
            request.prompt_scores = None
            if found:
                output.prompt_logprobs_dict[request.id] = LogprobsTensors(*map(torch.from_numpy, logprobs.stack(found)))

    def _release(self, request_id: str) -> None:
        self.requests.pop(request_id, None)
        if self.sampler is not None:
            self.sampler.release(request_id)


def _grammar_masks(grammar: GrammarOutput | None) -> dict[str, np.ndarray]:
    """With --speculative-config, each request has several masks. Only its first applies, as it gets no drafts."""
    if grammar is None:
        return {}
    request_ids, masks = grammar.structured_output_request_ids, grammar.grammar_bitmask
    return dict(zip(request_ids, masks[:: len(masks) // len(request_ids)]))
