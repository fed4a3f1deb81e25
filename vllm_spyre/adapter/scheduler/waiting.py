"""Our queue of waiting requests, behind vLLM's interface for one."""

import time
from collections.abc import Iterable, Iterator

from vllm.v1.core.sched.request_queue import RequestQueue
from vllm.v1.request import Request

from vllm_spyre.adapter.inputs import allowance
from vllm_spyre.core.scheduling.shares import Share, ShareQueue, Turn


class Waiting(RequestQueue):
    """vLLM admits from a queue's front, so the requests that a plan chose are put there."""

    def __init__(self, by_priority: bool) -> None:
        self.shares = ShareQueue[Request]()
        self.chosen: list[Request] = []  # last first
        self.tickets: dict[str, tuple[Share, Turn]] = {}  # of each request, from its arrival to its end
        self._by_priority = by_priority

    def add_request(self, request: Request) -> None:
        turn = Turn(request.priority if self._by_priority else 0, time.monotonic())
        share = allowance.share_of(request.sampling_params or request.pooling_params)
        self.tickets[request.request_id] = request.request_id if share is None else share, turn
        self.shares.add(request, *self.tickets[request.request_id])

    def prepend_request(self, request: Request) -> None:
        """One that was preempted or passed over comes back with the turn that it had."""
        self.shares.add(request, *self.tickets[request.request_id], first=True)

    def prepend_requests(self, requests: Iterable[Request]) -> None:
        for request in requests:
            self.prepend_request(request)

    def peek_request(self) -> Request:
        return self.chosen[-1] if self.chosen else next(iter(self.shares))

    def pop_request(self) -> Request:
        request = self.chosen.pop() if self.chosen else self.peek_request()
        share, _ = self.tickets[request.request_id]
        self.tickets[request.request_id] = share, self.shares.turn(request)
        self.shares.remove(request, now=time.monotonic())
        return request

    def remove_request(self, request: Request) -> None:
        self.shares.remove(request)

    def remove_requests(self, requests: Iterable[Request]) -> None:
        for request in requests:
            if request in self.shares:
                self.shares.remove(request)

    def __bool__(self) -> bool:
        return bool(self.shares)

    def __len__(self) -> int:
        return len(self.shares)

    def __iter__(self) -> Iterator[Request]:
        return iter(self.shares)
