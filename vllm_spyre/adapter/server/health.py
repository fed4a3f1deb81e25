"""Whether the engine makes progress. vLLM's own check only sees whether it is alive."""

import asyncio
from contextlib import suppress

from vllm.engine.protocol import EngineClient

from vllm_spyre.core.counters import Counters

PINGS = 10  # within the time after which an engine counts as frozen


class Health:
    def __init__(self, counters: Counters, frozen_seconds: float) -> None:
        self._counters = counters
        self._frozen_seconds = frozen_seconds
        counters.beat()

    def fault(self) -> str | None:
        silence, stall = self._counters.silence(), self._counters.stall()
        if silence > self._frozen_seconds:
            return f"The engine has made no progress for {silence:.0f} s."
        if stall > self._frozen_seconds:
            return f"The engine has run steps for {stall:.0f} s, and no request has advanced."
        return None

    async def keep_pinging(self, engine: EngineClient) -> None:
        """An idle engine beats when asked. A busy one beats at each step."""
        interval = self._frozen_seconds / PINGS
        while True:
            await asyncio.sleep(interval)
            if self._counters.silence() > interval:
                with suppress(Exception):  # vLLM itself reports an engine that is dead
                    await engine.collective_rpc("check_health")
