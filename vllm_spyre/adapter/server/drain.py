"""Count the requests that the server has accepted and not yet answered, so that a shutdown can wait for them."""

import asyncio
import signal
from contextlib import suppress

from starlette.types import ASGIApp, Receive, Scope, Send
from vllm.v1.engine.async_llm import AsyncLLM

LAST_REPLIES_S = 2  # for aborted requests to be answered
ENGINE_STOP_S = 5  # for the engine to let go of its device, when the requests have used up the time


class Drain:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self.begun = False
        self._in_flight = 0
        self._idle = asyncio.Event()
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

    async def finish(self, engine: AsyncLLM, timeout: float) -> float:
        """Wait until all are answered, and abort those that take too long. Returns the seconds left for the engine."""
        self.begun = True
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        waiting = asyncio.create_task(self._idle.wait())
        loop.add_signal_handler(signal.SIGINT, waiting.cancel)  # a second Ctrl-C
        await asyncio.wait([waiting], timeout=timeout)
        waiting.cancel()
        if self._idle.is_set():
            return max(deadline - loop.time(), ENGINE_STOP_S)
        await engine.abort(list(engine.output_processor.request_states), internal=True)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), LAST_REPLIES_S)
        return ENGINE_STOP_S
