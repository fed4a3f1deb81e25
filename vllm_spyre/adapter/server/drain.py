"""Count the requests that the server has accepted and not yet answered, so that a shutdown can wait for them."""

import threading
import time

from starlette.types import ASGIApp, Receive, Scope, Send

ENGINE_STOP_S = 5  # for the engine to let go of its device, when the requests have used up the time


class Drain:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self.begun = False
        self._in_flight = 0
        self._idle = threading.Event()
        self._idle.set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._in_flight += 1
        self._idle.clear()
        try:
            await self.app(scope, receive, send)
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._idle.set()

    def wait(self, timeout: float) -> float:
        """Block until all are answered, or for `timeout` seconds. Returns the time that the engine then has."""
        self.begun = True
        deadline = time.monotonic() + timeout
        self._idle.wait(timeout)
        return max(deadline - time.monotonic(), ENGINE_STOP_S)
