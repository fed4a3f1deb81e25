"""Run made-up requests on a decoder, step by step as the scheduler would, and keep their logits."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import torch

from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.decoding import rows_at
from vllm_spyre.core.scheduling.geometry import Span
from vllm_spyre.core.scheduling.limits import BLOCK, JUNK_BLOCK, Limits
from vllm_spyre.core.startup import report
from vllm_spyre.device.backend import Decoder
from vllm_spyre.device.models.image_embeds import Embed
from vllm_spyre.device.ranks import Poll
from vllm_spyre.device.selftest.texts import Text

logger = logging.getLogger("vllm.spyre")

Place = tuple[str, int]  # a text's name, and a position in it


class CallFailed(Exception):
    """A call gave no usable logits. Every rank raises it at the same call."""


class NotFinite(CallFailed):
    pass


@dataclass
class Request:
    text: Text
    blocks: list[int] = field(default_factory=list)
    stored: int = 0  # tokens in the cache

    @property
    def left(self) -> int:
        return len(self.text.tokens) - self.stored


class Driver:
    def __init__(self, decoder: Decoder, limits: Limits, embed: Embed | None, poll: Poll) -> None:
        self.limits = limits
        self.poll = poll
        self.vocabulary = len(decoder.embedding.get_parameter("weight"))
        self.logits: list[tuple[Place, torch.Tensor]] = []  # in the order of their computation
        self.seconds = 0.0  # of the latest call, on the slowest rank
        self._decoder, self._embed = decoder, embed
        self._free = list(range(JUNK_BLOCK + 1, limits.blocks))  # the longest unused first
        self._taken: list[int] = []
        self._held: dict[int, Place] = {}  # what each block was last taken for

    def release(self, but: Sequence[int] = ()) -> int:
        """Free the blocks of all requests. Returns how many are free."""
        self._free += (block for block in self._taken if block not in but)
        self._taken = list(but)
        return len(self._free)

    def chunks(self, request: Request, length: int, scored: bool = False) -> Iterator[None]:
        """Prefill up to `length`, a chunk for each item that is taken."""
        while request.stored < length:
            end = geometry.chunk_end(self.limits, request.stored, length, scored)
            logits = end - request.stored if scored else int(end == length)
            self._step([(request, self._span(request, end, logits, decoding=False))])
            yield

    def prefill(self, text: Text, length: int | None = None, hit: Sequence[int] = (), scored: bool = False) -> Request:
        """`hit` are the blocks that it finds in the prefix cache."""
        request = Request(text, list(hit), len(hit) * BLOCK)
        for _ in self.chunks(request, length or text.prompt, scored):
            pass
        return request

    def decode(self, requests: Sequence[Request]) -> None:
        """One token for each request that has one left, in as few steps as the limits allow."""
        turns = [(each, self._span(each, each.stored + 1, 1, decoding=True)) for each in requests if each.left]
        rows = rows_at(self.limits, max((span.end for _, span in turns), default=1))
        for first in range(0, len(turns), rows):
            self._step(turns[first : first + rows])

    def decode_to(self, request: Request, end: int) -> None:
        while request.stored < end:
            self.decode([request])

    def speculate(self, request: Request, right: int, wrong: Sequence[int] = ()) -> None:
        """One step of `right` true tokens and then the `wrong` ones, which are stored and rejected."""
        known = request.stored + right
        span = self._span(request, known + len(wrong), right + len(wrong), decoding=True)
        logits = self._call([span._replace(tokens=[*span.tokens[:known], *wrong])])
        self._keep(request, known, logits[:right])

    def scrub(self, text: Text) -> None:
        """Overwrite the blocks in use. A NaN in a slot may spoil even a row that masks it."""
        length = min(self.limits.chunk, self.limits.max_model_len)
        count = geometry.blocks_for(length)
        groups = [self._taken[first : first + count] for first in range(0, len(self._taken), count)]
        for blocks in ([JUNK_BLOCK], *groups):
            end = min(length, len(blocks) * BLOCK - 1)
            self._call([Span(text.tokens[:1] * end, blocks, 0, end, 1, decoding=False)])

    def _span(self, request: Request, end: int, logits: int, decoding: bool) -> Span:
        while len(request.blocks) < geometry.blocks_for(end):
            request.blocks.append(self._take((request.text.name, len(request.blocks) * BLOCK)))
        return Span(request.text.tokens, request.blocks, request.stored, end, logits, decoding)

    def _take(self, place: Place) -> int:
        """A block that still held the right tokens would hide a write that the device lost."""
        block = next((block for block in self._free if self._held.get(block) != place), self._free[0])
        self._free.remove(block)
        self._taken.append(block)
        self._held[block] = place
        return block

    def _step(self, turns: Sequence[tuple[Request, Span]]) -> None:
        logits = self._call([span for _, span in turns])
        for (request, span), rows in zip(turns, logits.split([span.logits for _, span in turns])):
            self._keep(request, span.end, rows)

    def _keep(self, request: Request, end: int, rows: Iterable[torch.Tensor]) -> None:
        """`rows` are the logits of the positions just before `end`."""
        request.stored = end
        kept = list(rows)
        self.logits += (((request.text.name, at), row) for at, row in enumerate(kept, end - len(kept)))

    def _call(self, spans: Sequence[Span]) -> torch.Tensor:
        """The ranks compare notes after each call, since one that went on alone would wait for the others forever."""
        logits, fault = torch.empty(0), None
        began = time.perf_counter()
        try:
            logits = self._decoder.run(spans, self._embed)
        except Exception as error:  # what a card's runtime raises is not documented
            logger.info("A call of the self-test raised.", exc_info=True)
            fault = report.cause(error)
        seconds = time.perf_counter() - began
        raised, spoiled, self.seconds = self.poll.largest(fault is not None, not logits.isfinite().all(), seconds)
        if raised:
            raise CallFailed(f"a call raised {fault!r:.200}" if fault else "a call raised on another rank")
        if spoiled:
            raise NotFinite("the logits were not finite")
        return logits
