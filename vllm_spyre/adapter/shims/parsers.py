"""Patches to how vLLM parses a reply into reasoning, tool calls and text."""

from collections.abc import Callable
from functools import cache
from typing import Any

from vllm_spyre.adapter.shims import around, shim, vllm_source


@shim(condition=lambda: "request.tool_choice is None" in vllm_source("parser/abstract_parser.py"), at_start=False)
@cache
def parse_only_what_was_offered() -> None:
    """vLLM runs a tool parser on requests that allow no call, and llama3_json then swallows JSON shaped like one.

    Granite 4's parser also loses the text that it holds back when a stream ends.
    """
    from vllm.entrypoints.generate.base.protocol import DeltaMessage
    from vllm.parser.abstract_parser import DelegatingParser

    @around(DelegatingParser, "adjust_request")
    def adjust_request(upstream: Callable, self: Any, request: Any) -> Any:
        _fit(self, request)
        return upstream(self, request)

    @around(DelegatingParser, "parse")
    def parse(upstream: Callable, self: Any, model_output: str, request: Any, *args: Any, **kwargs: Any) -> Any:
        _fit(self, request)
        return upstream(self, model_output, request, *args, **kwargs)

    @around(DelegatingParser, "parse_delta")
    def parse_delta(
        upstream: Callable, self: Any, delta_text: str, delta_token_ids: Any, request: Any, *args: Any, **kwargs: Any
    ) -> Any:
        _fit(self, request)
        delta = upstream(self, delta_text, delta_token_ids, request, *args, **kwargs)
        if kwargs["finished"] and (held := getattr(self._tool_parser, "look_ahead", "")):
            delta = delta or DeltaMessage()
            delta.content = (delta.content or "") + held
        return delta


def _fit(parser: Any, request: Any) -> None:
    """Leave it as vLLM would have built it without the part that this request must not meet."""
    if parser._tool_parser is None:
        return
    if not request.tools or request.tool_choice == "none":
        parser._tool_parser = None
        parser._reasoning_engine_streams_all = getattr(parser._reasoning_parser, "opens_reasoning_in_content", False)
    elif type(parser._reasoning_parser).__name__ == "GraniteReasoningParser":
        parser._reasoning_parser = None  # it never reports an end, so a stream would never reach the tool parser
    else:
        return
    left = filter(None, (parser._reasoning_parser, parser._tool_parser))
    parser._engine_based = parser._stream_state.engine_based = all(part.engine_based_streaming for part in left)
