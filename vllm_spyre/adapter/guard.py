"""What stands before every route: the API key, the limits on bodies, and health that sees a frozen engine."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm import envs
from vllm.engine.protocol import EngineClient
from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware
from vllm.v1.metrics.prometheus import get_prometheus_registry

from vllm_spyre.adapter.config import deployment_of
from vllm_spyre.adapter.metrics import BoardCollector
from vllm_spyre.core import bodies
from vllm_spyre.core.board import Board

HEALTH = ("/health", "/ping")
OPEN = (*HEALTH, "/metrics", "/version")  # vLLM asks for the key under a few prefixes; we ask everywhere else
PINGS = 10  # within the time after which an engine counts as frozen


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(scope, receive, send)
            return
        path, headers = get_route_path(scope), Headers(scope=scope)
        if (
            self._keys
            and path not in OPEN
            and scope.get("method") != "OPTIONS"
            and not self._keys.verify_token(headers)
        ):
            reply = _error(HTTPStatus.UNAUTHORIZED, "Send the API key as a bearer token.")
        elif path in HEALTH and (silence := self._board.silence()) > self._settings.frozen_seconds:
            reply = _error(HTTPStatus.SERVICE_UNAVAILABLE, f"The engine has made no progress for {silence:.0f} s.")
        elif path not in OPEN and getattr(scope["app"].state, "draining", False):
            reply = _error(HTTPStatus.SERVICE_UNAVAILABLE, "The server is shutting down.")
        elif scope["type"] != "http":
            reply = self.app
        elif (body := await self._body(headers, receive)) is None:
            limit = f"{self._settings.max_body_mb} MiB (VLLM_SPYRE_MAX_BODY_MB)"
            reply = _error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The request's body is over the limit of {limit}.")
        elif fault := bodies.fault(b"".join(part.get("body", b"") for part in body), envs.VLLM_MAX_N_SEQUENCES):
            reply = _error(HTTPStatus.BAD_REQUEST, fault)
        else:
            reply, receive = self.app, _replay(body, receive)
        await reply(scope, receive, send)

    async def _live(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["app"].state
        engine: EngineClient = state.engine_client
        deployment = deployment_of(engine.vllm_config)
        keys = [key for key in state.args.api_key or [envs.VLLM_API_KEY] if key]
        self._keys = AuthenticationMiddleware(self.app, keys) if keys else None
        self._settings, self._board = deployment.settings, Board(deployment.board)
        self._board.beat()
        get_prometheus_registry().register(BoardCollector(self._board, deployment.backend))
        pings = asyncio.create_task(self._ping(engine))
        try:
            await self.app(scope, receive, send)
        finally:
            pings.cancel()

    async def _ping(self, engine: EngineClient) -> None:
        """An idle engine beats when asked. A busy one beats at each step."""
        interval = self._settings.frozen_seconds / PINGS
        while True:
            await asyncio.sleep(interval)
            if self._board.silence() > interval:
                with suppress(Exception):  # vLLM itself reports an engine that is dead
                    await engine.collective_rpc("check_health")

    async def _body(self, headers: Headers, receive: Receive) -> list[Message] | None:
        """The body's messages, or None as soon as it is too large."""
        room, messages = self._settings.max_body_mb * 2**20, []
        if int(headers.get("content-length", 0)) > room:
            return None
        while True:
            messages.append(message := await receive())
            if (room := room - len(message.get("body", b""))) < 0:
                return None
            if not message.get("more_body"):
                return messages


def _replay(messages: list[Message], receive: Receive) -> Receive:
    messages.reverse()

    async def replayed() -> Message:
        return messages.pop() if messages else await receive()

    return replayed


def _error(status: HTTPStatus, message: str) -> ASGIApp:
    error = {"message": message, "type": status.phrase, "param": None, "code": status.value}
    return JSONResponse({"error": error}, status.value)
