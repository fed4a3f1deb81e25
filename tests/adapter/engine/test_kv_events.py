"""A router learns of each cached block once, however long the planner looks at a request before it runs."""

from collections import Counter
from unittest import mock

from vllm.config import KVEventsConfig
from vllm.distributed.kv_events import BlockStored

from tests.support.engines import SMALL, cpu_engine, generate, tokens


def test_each_block_is_reported_once(tiny):
    events = KVEventsConfig(enable_kv_cache_events=True, publisher="null")
    with cpu_engine(tiny("llama"), kv_events_config=events, **SMALL) as llm:
        publisher = llm.llm_engine.engine_core.engine_core.scheduler.kv_event_publisher

        def reports(prompts, mode):
            """How many times each block was reported."""
            with mock.patch.object(publisher, "publish") as publish:
                generate(llm, prompts, extra_args={"kv_cache_report_mode": mode})
            sent = [event for call in publish.call_args_list for event in call.args[0].events]
            stored = [event for event in sent if isinstance(event, BlockStored)]
            return list(Counter(block for event in stored for block in event.block_hashes).values())

        first, second = tokens(130), tokens(70)
        assert reports([first, second], "incremental") == [1] * 3
        assert reports([first], "incremental") == []
        assert reports([first], "full") == [1] * 2
        # The planner takes the shorter prompt first, so vLLM passes over the one before it in the queue.
        assert reports([first[:128] + tokens(300), second], "full") == [1] * 7
