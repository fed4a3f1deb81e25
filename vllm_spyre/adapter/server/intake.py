"""Read a request's body within its limits, and check what it asks for before any route works on it."""

import asyncio
from collections import deque
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from fastapi import HTTPException  # vLLM gives this one, and not Starlette's, the shape of an OpenAI error
from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm import envs
from vllm.config import VllmConfig
from vllm.utils.mistral import is_mistral_tokenizer

from vllm_spyre.adapter.inputs import allowance
from vllm_spyre.core.config.settings import Settings
from vllm_spyre.core.requests import bodies, removed
from vllm_spyre.core.requests.bodies import BadRequest
from vllm_spyre.core.requests.uploads import Busy, Uploads

BODIES_HELD = 4  # of the largest size
VALUE_BYTES = 40  # a parsed number, and its place in a list
SCORING_TEXT = 2**19  # bytes; /generative_scoring tokenizes all of its text on the event loop
MISTRAL_TEXT = 2**21  # bytes; Mistral's own tokenizer takes a whole conversation, so it cannot be given an excerpt
BUSY = "The server holds too many large requests. Try again."
_INTAKE = "spyre.intake"  # in a request's scope


class Intake:
    def __init__(self, app: ASGIApp, config: VllmConfig, settings: Settings) -> None:
        self.app = app
        self._config = config
        self._settings = settings
        self._max_body = self._settings.max_body_mb * 2**20
        self._max_parsed = 2 * self._max_body
        self._uploads = Uploads(BODIES_HELD * self._max_body)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        own = allowance.Allowance(self._settings.max_reply_logprobs)
        token = allowance.current.set(own)
        try:
            with suppress(ClientDisconnect):
                await self._serve(own, scope, receive, send)
        finally:
            allowance.current.reset(token)
            self._uploads.release(own)

    async def _serve(self, own: allowance.Allowance, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            messages = await self._read(own, Headers(scope=scope), receive)
        except BadRequest as fault:
            reply = error_reply(HTTPStatus.BAD_REQUEST, str(fault))
        except Busy:
            reply = error_reply(HTTPStatus.SERVICE_UNAVAILABLE, BUSY)
        except HTTPException as refusal:
            reply = error_reply(HTTPStatus(refusal.status_code), refusal.detail)
        else:
            scope[_INTAKE] = self
            reply, receive = self.app, _replay(messages, receive)
        await reply(scope, receive, send)

    async def _read(self, own: allowance.Allowance, headers: Headers, receive: Receive) -> deque[Message]:
        self._check_size(int(headers.get("content-length", 0)))
        messages: deque[Message] = deque()
        scan, size, more = bodies.Scan(), 0, True
        deadline, dropped = asyncio.timeout(self._settings.body_seconds), False

        def drop() -> None:
            nonlocal dropped
            dropped = True
            if not deadline.expired():
                deadline.reschedule(0)

        try:
            async with deadline:
                while more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    chunk, more = message.get("body", b""), message.get("more_body", False)
                    size += len(chunk)
                    self._check_size(size)
                    scan.feed(chunk)
                    self._uploads.hold(own, size, drop if more else None)
                    messages.append(message)
        except TimeoutError:
            if dropped:
                raise Busy from None
            limit = f"{self._settings.body_seconds} s (VLLM_SPYRE_BODY_SECONDS)"
            raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, f"The request's body took over {limit}.") from None
        finally:
            if more:  # a traceback would keep them, and nobody may drop it again
                messages.clear()
                self._uploads.release(own)
        return messages

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            limit = f"{self._settings.max_body_mb} MiB (VLLM_SPYRE_MAX_BODY_MB)"
            raise HTTPException(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The request's body is over the limit of {limit}."
            )

    def check(self, body: dict[str, Any], length: int, request: Request) -> None:
        own, path = allowance.current.get(), get_route_path(request.scope)
        assert own is not None
        size = bodies.measure(body)
        memory = size.memory + size.values * VALUE_BYTES
        if memory > self._max_parsed:
            raise HTTPException(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"The parsed body takes over {self._max_parsed >> 20} MiB, twice VLLM_SPYRE_MAX_BODY_MB. "
                "A string that has an emoji takes four bytes for each character.",
            )
        self._uploads.hold(own, max(length, memory))

        removed.translate(body, path)
        own.choices = bodies.choices(body)
        own.sequences = own.choices * bodies.prompts(body)
        max_sequences = self._config.scheduler_config.max_num_queued_reqs
        if own.choices > envs.VLLM_MAX_N_SEQUENCES:
            raise BadRequest(f"n must be at most {envs.VLLM_MAX_N_SEQUENCES} (VLLM_MAX_N_SEQUENCES).")
        if max_sequences and own.sequences > max_sequences:
            raise BadRequest(
                f"The request has {own.sequences} sequences, each prompt and choice counted, "
                f"and the server queues at most {max_sequences} (--max-num-queued-reqs). Split the request."
            )
        bodies.check_fields(body, path, own.sequences)

        if path == "/scale_elastic_ep":
            raise BadRequest("Expert parallelism is not supported.")
        renderer = request.app.state.online_renderer.renderer
        if path == "/generative_scoring" and size.text > SCORING_TEXT:
            raise BadRequest(f"query and items may have {SCORING_TEXT} bytes of text in all.")
        if is_mistral_tokenizer(renderer.tokenizer) and bodies.conversation_text(body) > MISTRAL_TEXT:
            raise BadRequest(f"A conversation may have {MISTRAL_TEXT} bytes of text with this tokenizer.")
        if path == "/detokenize" and isinstance(ids := body.get("tokens"), list):
            renderer.validate_token_ids([token for token in ids if isinstance(token, int)], parameter="tokens")


async def check_body(request: HTTPConnection) -> None:
    """Every route depends on this. The request keeps what it parsed, so the route gets this very object."""
    if not isinstance(request, Request) or _INTAKE not in request.scope:
        return
    length = len(await request.body())
    try:
        body = await request.json() if length else None
    except (ValueError, RecursionError):
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The body is not valid JSON.") from None
    try:
        if isinstance(body, dict):
            request.scope[_INTAKE].check(body, length, request)
    except BadRequest as fault:
        raise HTTPException(HTTPStatus.BAD_REQUEST, str(fault)) from None
    except Busy:
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, BUSY) from None


def _replay(messages: deque[Message], receive: Receive) -> Receive:
    async def replayed() -> Message:
        return messages.popleft() if messages else await receive()

    return replayed


def error_reply(status: HTTPStatus, message: str) -> ASGIApp:
    error = {"message": message, "type": status.phrase, "param": None, "code": status.value}
    return JSONResponse({"error": error}, status.value)
