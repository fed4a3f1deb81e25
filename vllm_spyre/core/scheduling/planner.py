"""Choose the next step: which prompts advance, and whether the rows decode before them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_spyre.core.scheduling import decoding, geometry
from vllm_spyre.core.scheduling.costs import CostMeter
from vllm_spyre.core.scheduling.decoding import Odds, Rounds, Row
from vllm_spyre.core.scheduling.features import Feature
from vllm_spyre.core.scheduling.limits import Limits
from vllm_spyre.core.scheduling.shares import Share, Turn

PATIENCE_S = 1.0  # the wait after which a client comes before throughput
OVERTAKES = 3  # chunks that go ahead of the oldest prompt before it gets one
SHORT_CHUNKS = 4  # streams wait for a prompt this near its end, which is about to fill a row


class Prompt(NamedTuple):
    """A request with tokens to prefill."""

    id: str
    done: int  # tokens computed or found in the prefix cache
    length: int
    blocks: int  # that it has yet to take from the pool
    running: bool
    share: Share
    turn: Turn
    scored: bool = False  # needs logits at every position


@dataclass(frozen=True)
class Plan:
    prompts: tuple[Prompt, ...] = ()
    rows: dict[str, int] = field(default_factory=dict)  # request -> tokens, drafts included
    switched: bool = False  # they go ahead of a prompt that is half done


def _no_drafts(_: str) -> Sequence[float]:
    return ()


class Planner:
    def __init__(
        self, limits: Limits, features: Collection[Feature], interleaving: bool = True, images: bool = False
    ) -> None:
        self.limits = limits
        self.switching = Feature.PREFILL_SWITCHING in features
        self.preemption = Feature.PREEMPTION in features
        self.interleaving = interleaving
        self.packs = not limits.padded and not images  # a step carries the images of one prompt
        self.meter = CostMeter()
        self._rounds = Rounds(limits)
        self._overtaken = 0
        self._latest: str | None = None  # the prompt of the latest chunk
        self._chunk_began: float | None = None  # while a chunk runs
        self._chunk_ended = float("-inf")
        self._chunk_s = 0.0  # measured, since no figure for a card's prefill is published

    def can_take_back(self, prompts: Sequence[Prompt], rows: Sequence[Row]) -> bool:
        """Whether some share holds several places, and may be made to give one up."""
        return self.preemption and max(_places(prompts, rows).values(), default=0) > 1

    def victim(self, prompts: Sequence[Prompt], rows: Sequence[Row], free_blocks: int, now: float) -> str | None:
        """Whom to preempt, so that a share with no place gets one from a share that has several."""
        if not self.can_take_back(prompts, rows):
            return None
        places = _places(prompts, rows)
        first = min(self._next_in_line(prompts, places), key=_turn, default=None)
        # A place soon comes free on a busy engine, and that wastes no work.
        if first is None or places[first.share] or now - first.turn.since < PATIENCE_S:
            return None
        if places.total() < self.limits.max_num_seqs and first.blocks <= self._spare(prompts, rows, free_blocks):
            return None
        holders = [(row.share, row.priority, row.length, row.id) for row in rows]
        holders += [(each.share, each.turn.priority, each.done, each.id) for each in prompts if each.running]
        # From the largest share, the request that loses the least work.
        choices = [
            (-places[share], computed, request)
            for share, priority, computed, request in holders
            if places[share] > 1 and priority >= first.turn.priority
        ]
        return min(choices)[-1] if choices else None

    def plan(
        self, prompts: Sequence[Prompt], rows: Sequence[Row], free_blocks: int, now: float, odds: Odds = _no_drafts
    ) -> Plan:
        if self._chunk_began is not None:
            self._chunk_s, self._chunk_ended, self._chunk_began = now - self._chunk_began, now, None
        contenders = self._contenders(prompts, rows)
        spare = self._spare(prompts, rows, free_blocks)
        prompt = self._next_prompt(contenders, spare)
        if spare < 0:
            odds = _no_drafts  # a draft is not worth a preemption
        if prompt is None or (self.limits.padded and rows and self._yields(prompt, rows, now)):
            return Plan(rows=self._decode(rows, odds))

        self._count_overtaking(prompt, contenders)
        chosen = self._packed(prompt, prompts, rows, free_blocks) if self.packs else (prompt,)
        switched = any(other.running and other.id == self._latest and other not in chosen for other in prompts)
        self._latest, self._chunk_began = prompt.id, now
        # A CPU reads each weight once for a step, so decode rows ride along with a chunk.
        return Plan(chosen, {} if self.limits.padded else self._decode(rows, odds), switched)

    def _packed(
        self, first: Prompt, prompts: Sequence[Prompt], rows: Sequence[Row], free_blocks: int
    ) -> tuple[Prompt, ...]:
        """`first`, and each prompt that would come next, while all that is left of it fits the chunk."""
        chosen, room = {first.id: first}, self.limits.chunk - (first.length - first.done)
        while room > 0:
            prompts = [each._replace(running=True) if each.id in chosen else each for each in prompts]
            contenders = [each for each in self._contenders(prompts, rows) if each.id not in chosen]
            prompt = self._next_prompt(contenders, self._spare(prompts, rows, free_blocks))
            if prompt is None or prompt.scored or prompt.length - prompt.done > room:
                break
            self._count_overtaking(prompt, contenders)
            chosen[prompt.id] = prompt
            room -= prompt.length - prompt.done
        return tuple(chosen.values())

    def _count_overtaking(self, prompt: Prompt, contenders: Sequence[Prompt]) -> None:
        self._overtaken = 0 if prompt is min(contenders, key=_turn) else self._overtaken + 1

    def _contenders(self, prompts: Sequence[Prompt], rows: Sequence[Row]) -> list[Prompt]:
        """The prompts that are under way, and those that may take a free place."""
        running = [prompt for prompt in prompts if prompt.running]
        free_places = self.limits.max_num_seqs - len(rows) - len(running)
        if len(running) == len(prompts) or not free_places or (running and not self.switching):
            return running
        places = _places(prompts, rows)
        waiting = self._next_in_line(prompts, places)
        if free_places == 1 and not self.preemption and places[waiting[0].share]:
            return running  # a place could not be taken back, so the last is kept for a share that has none
        return running + waiting

    def _next_in_line(self, prompts: Sequence[Prompt], places: Counter[Share]) -> list[Prompt]:
        """Of the most urgent that wait, those whose share has the fewest places."""
        claims = [((each.turn.priority, places[each.share]), each) for each in prompts if not each.running]
        best = min((claim for claim, _ in claims), default=None)
        return [prompt for claim, prompt in claims if claim == best]

    def _spare(self, prompts: Sequence[Prompt], rows: Sequence[Row], free_blocks: int) -> int:
        """A block is kept back for each request under way, so that an admission seldom ends in a preemption."""
        return free_blocks - len(rows) - sum(prompt.blocks + 1 for prompt in prompts if prompt.running)

    def _next_prompt(self, contenders: Sequence[Prompt], spare: int) -> Prompt | None:
        """The prompt with the least left to do, unless the oldest has waited its share."""
        if not contenders:
            return None
        fitting = [prompt for prompt in contenders if prompt.running or prompt.blocks <= spare]
        if self._overtaken >= OVERTAKES or not self.switching:
            oldest = min(contenders, key=_turn)
            if oldest in fitting:
                return oldest
            fitting = [prompt for prompt in fitting if prompt.running]  # admit nobody else until there is room for it
        return min(fitting, key=self._urgency, default=None)

    def _urgency(self, prompt: Prompt) -> tuple[int, int, bool, float]:
        """Lower goes first."""
        return prompt.turn.priority, self._chunks_left(prompt), not prompt.running, prompt.turn.since

    def _chunks_left(self, prompt: Prompt) -> int:
        return geometry.chunks_left(self.limits, prompt.done, prompt.length, prompt.scored)

    def _yields(self, prompt: Prompt, rows: Sequence[Row], now: float) -> bool:
        """Whether a decode step goes before this chunk. Prefill comes first, as it makes later steps fuller."""
        if prompt.running and not self.interleaving:
            return False
        # Each row can claim one step between two chunks, so prompts advance however slow a chunk is.
        longest_unserved = min(row.served for row in rows)
        if longest_unserved <= self._chunk_ended and now + self._chunk_s - longest_unserved > PATIENCE_S:
            return True
        return self._chunks_left(prompt) > SHORT_CHUNKS and all(row.served <= self._chunk_ended for row in rows)

    def _decode(self, rows: Sequence[Row], odds: Odds) -> dict[str, int]:
        if not rows:
            return {}
        group = self._rounds.next_step(rows, self.meter.cost)
        return decoding.with_drafts(self.limits, self.meter.cost, group, odds)


def _places(prompts: Sequence[Prompt], rows: Sequence[Row]) -> Counter[Share]:
    """How many of `max_num_seqs` each share holds."""
    return Counter([row.share for row in rows] + [prompt.share for prompt in prompts if prompt.running])


def _turn(prompt: Prompt) -> Turn:
    return prompt.turn
