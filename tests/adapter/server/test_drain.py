"""The drain's bound. test_life_cycle.py has a whole one."""

import asyncio

from vllm_spyre.adapter.server.drain import ENGINE_STOP_S, Drain


def test_a_request_that_never_ends_does_not_hold_the_server():
    async def endless(*_):
        assert await asyncio.to_thread(drain.wait, 0.01) == ENGINE_STOP_S

    drain = Drain(endless)
    asyncio.run(drain({}, None, None))
    assert drain.wait(10_000) > 5_000
