"""The waiting queue, shared out by HTTP request: all the prompts and choices of one are one share, with one turn."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count, groupby, takewhile
from typing import Generic, NamedTuple, TypeVar

Share = Hashable
Member = TypeVar("Member", bound=Hashable)


class Turn(NamedTuple):
    """Lower goes first."""

    priority: int
    since: float  # when the share arrived, or last had a request admitted


@dataclass
class _Waiting(Generic[Member]):
    rank: tuple[Turn, int]  # the number breaks ties
    members: OrderedDict[Member, None] = field(default_factory=OrderedDict)


class ShareQueue(Generic[Member]):
    """No operation walks the queue, so none slows down as it grows."""

    def __init__(self) -> None:
        self._shares: dict[Share, _Waiting[Member]] = {}
        self._order: list[_Waiting[Member]] = []
        self._share_of: dict[Member, Share] = {}
        self._numbers = count()

    def __len__(self) -> int:
        return len(self._share_of)

    def __contains__(self, member: Member) -> bool:
        return member in self._share_of

    def __iter__(self) -> Iterator[Member]:
        return self.in_turn(lambda _: True)

    def in_turn(self, is_ready: Callable[[Member], bool]) -> Iterator[Member]:
        """Within each priority, one member of each share in turn. A share ends at its first that is not ready."""
        for _, shares in groupby(self._order, key=lambda waiting: waiting.rank[0].priority):
            rounds: Iterator[Iterator[Member]] = (takewhile(is_ready, waiting.members) for waiting in shares)
            while True:
                unfinished = []
                for members in rounds:
                    if (member := next(members, None)) is not None:
                        yield member
                        unfinished.append(members)
                if not unfinished:
                    break
                rounds = iter(unfinished)

    def heads(self) -> Iterator[tuple[Member, Turn]]:
        """The first member of each share."""
        return ((next(iter(waiting.members)), waiting.rank[0]) for waiting in self._order)

    def turn(self, member: Member) -> Turn:
        return self._shares[self._share_of[member]].rank[0]

    def add(self, member: Member, share: Share, turn: Turn, first: bool = False) -> None:
        """A share that is already waiting keeps its turn."""
        if share not in self._shares:
            self._shares[share] = _Waiting((turn, next(self._numbers)))
            insort(self._order, self._shares[share], key=_rank)
        members = self._shares[share].members
        members[member] = None
        members.move_to_end(member, last=not first)
        self._share_of[member] = share

    def remove(self, member: Member, now: float | None = None) -> None:
        """With `now` it was admitted, and the rest of its share goes to the back."""
        share = self._share_of.pop(member)
        waiting = self._shares[share]
        del waiting.members[member]
        if waiting.members and now is None:
            return
        del self._order[bisect_left(self._order, waiting.rank, key=_rank)]
        if waiting.members and now is not None:
            waiting.rank = waiting.rank[0]._replace(since=now), next(self._numbers)
            insort(self._order, waiting, key=_rank)
        else:
            del self._shares[share]


def _rank(waiting: _Waiting) -> tuple[Turn, int]:
    return waiting.rank
