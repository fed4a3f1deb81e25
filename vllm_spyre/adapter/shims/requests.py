"""Patches that bound a request's work where vLLM does that work before any hook of ours sees it."""

import asyncio
import sys
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest import mock

from vllm_spyre.adapter.inputs import allowance
from vllm_spyre.adapter.shims import around, shim, vllm_source

SERVER_MODULE = "vllm.entrypoints.launchers.app"
engine_config = ContextVar[Any]("engine_config")  # of the engine whose request is being checked


@shim(condition=lambda: 'tokenizer(prompt["prompt"], **kwargs)' in vllm_source("renderers/hf.py"))
def tokenize_excerpts() -> None:
    """vLLM gives the tokenizer up to the context x the longest token, or a whole document that is to be truncated."""
    from vllm.renderers import BaseRenderer

    from vllm_spyre.adapter.inputs import tokenizing

    around(BaseRenderer, "_tokenize_text_prompt")(tokenizing.tokenize_excerpt)


@shim(condition=lambda: "text_pair=prompt_2" in vllm_source("entrypoints/pooling/scoring/io_processor.py"))
def bound_scoring() -> None:
    """A pair that is truncated takes quadratic memory, and `max_tokens_per_doc` tokenizes all of a document."""
    from vllm.entrypoints.pooling.scoring import io_processor

    from vllm_spyre.adapter.inputs import tokenizing

    @around(io_processor.CrossEncoderIOProcessor, "__init__")
    def init(upstream: Callable, self: Any, *args: Any, **kwargs: Any) -> None:
        upstream(self, *args, **kwargs)
        if self.tokenizer.is_fast:  # vLLM has made a class for this one tokenizer
            around(type(self.tokenizer), "__call__")(tokenizing.encode_pair)

    @around(io_processor, "truncate_text_to_tokens")
    def truncate(upstream: Callable, text: str, tokenizer: Any, max_tokens: int) -> str:
        return upstream(text[tokenizing.excerpt(tokenizer, text, max_tokens)], tokenizer, max_tokens)


@shim(condition=lambda: "validate_xgrammar_grammar(self)" in vllm_source("sampling_params.py"))
def bound_structured_outputs() -> None:
    """vLLM parses a grammar of any size before it calls the platform's check, and tries XGrammar first."""
    from vllm.sampling_params import SamplingParams

    from vllm_spyre.adapter.inputs import structured

    @around(SamplingParams, "_validate_structured_outputs")
    def validate(upstream: Callable, self: SamplingParams, model: Any, config: Any, tokenizer: Any) -> None:
        if self.structured_outputs is not None and config is not None:
            config = structured.bounded_config(self.structured_outputs, config)
        upstream(self, model, config, tokenizer)


@shim(condition=lambda: "validate_request(engine_input, params)" in vllm_source("v1/engine/input_processor.py"))
def name_the_engine() -> None:
    """The platform's check is not told which engine a request is for, and one process may hold several `LLM`s."""
    from vllm.v1.engine.input_processor import InputProcessor

    @around(InputProcessor, "process_inputs")
    def process_inputs(upstream: Callable, self: InputProcessor, *args: Any, **kwargs: Any) -> Any:
        token = engine_config.set(self.vllm_config)
        try:
            return upstream(self, *args, **kwargs)
        finally:
            engine_config.reset(token)


@shim(condition=lambda: "resumable" not in vllm_source("platforms/interface.py"))
def check_streaming_input() -> None:
    """The platform's check is not told that a request is one input of many. Each would get the first's grammar."""
    from vllm.exceptions import VLLMValidationError
    from vllm.v1.engine.async_llm import AsyncLLM

    upstream = AsyncLLM._validate_streaming_input_sampling_params

    def validate(params: Any) -> None:
        upstream(params)
        if params.structured_outputs is not None or params.prompt_logprobs is not None:
            raise VLLMValidationError("Streaming input supports neither structured_outputs nor prompt_logprobs.")

    AsyncLLM._validate_streaming_input_sampling_params = staticmethod(validate)


@shim(condition=lambda: "fail_fast" not in vllm_source("entrypoints/serve/engine/protocol.py"), at_start=False)
@cache
def check_every_route() -> None:
    """No hook sees a parsed body before pydantic does, which then lists an error for each item and kind of item."""
    from fastapi import Depends
    from pydantic import TypeAdapter
    from pydantic_core import SchemaValidator

    from vllm_spyre.adapter.server import intake

    plain_init = TypeAdapter.__init__

    def init_failing_fast(self: TypeAdapter, *args: Any, **kwargs: Any) -> None:
        plain_init(self, *args, **kwargs)
        _fail_fast(self.core_schema)
        self.validator = SchemaValidator(self.core_schema, _use_prebuilt=False)

    @around(sys.modules[SERVER_MODULE], "register_api_routers")
    def register(upstream: Callable, args: Any, app: Any, *rest: Any, **kwargs: Any) -> None:
        app.router.dependencies.append(Depends(intake.check_body))
        with mock.patch.object(TypeAdapter, "__init__", init_failing_fast):  # each route makes its own
            upstream(args, app, *rest, **kwargs)

    count_a_request_as_one()
    share_the_event_loop()


def _fail_fast(schema: Any) -> None:
    """Make each list and dict of a pydantic core schema stop at its first bad item."""
    pending, seen, kinds = [schema], set(), ("list", "dict")
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list | tuple) and id(node) not in seen:
            seen.add(id(node))
            pending += node.values() if isinstance(node, dict) else node
            if isinstance(node, dict) and node.keys() & {"items_schema", "values_schema"} and node["type"] in kinds:
                node["fail_fast"] = True


@shim(condition=lambda: "copy_context" not in vllm_source("renderers/base.py"), at_start=False)
def count_a_request_as_one() -> None:
    """vLLM tokenizes all of a request's prompts, in threads, with a limit on each and none on their sum."""
    from vllm.renderers import TokenizeParams, base

    @around(base._SwappableExecutor, "submit")
    def submit(upstream: Callable, self: Any, job: Callable, /, *args: Any, **kwargs: Any) -> Any:
        def within_allowance() -> Any:
            if own := allowance.current.get():
                own.check_tokens()
            return job(*args, **kwargs)

        return upstream(self, copy_context().run, within_allowance)

    @around(TokenizeParams, "apply_post_tokenization")
    def count(upstream: Callable, *args: Any, **kwargs: Any) -> Any:
        prompt = upstream(*args, **kwargs)
        if own := allowance.current.get():
            own.add_prompt(len(prompt.get("prompt_token_ids") or ()))
        return prompt


@shim(condition=lambda: "self.input_processor.process_inputs(" in vllm_source("v1/engine/async_llm.py"), at_start=False)
def share_the_event_loop() -> None:
    """vLLM checks and sends all of a request's prompts, and truncates all of its documents, in one turn of the loop."""
    from vllm.entrypoints.pooling.base.serving import PoolingBaseServing
    from vllm.v1.engine.async_llm import AsyncLLM

    @around(AsyncLLM, "add_request")
    async def add_request(upstream: Callable, *args: Any, **kwargs: Any) -> Any:
        own = allowance.current.get()
        if own and own.sequences > own.choices:
            async with own.turn:
                await asyncio.sleep(0)
        return await upstream(*args, **kwargs)

    @around(PoolingBaseServing, "_preprocessing")
    async def preprocess(upstream: Callable, self: Any, processor: Any, context: Any) -> None:
        if any(getattr(context.request, name, 0) for name in ("max_tokens_per_doc", "max_tokens_per_query")):
            inputs = await asyncio.to_thread(processor.get_request_factory_online, context)
            processor = SimpleNamespace(
                get_request_factory_online=lambda _: inputs, render_async=processor.render_async
            )
        await upstream(self, processor, context)
