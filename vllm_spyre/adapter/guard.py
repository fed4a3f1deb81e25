"""What stands before every route: the API key, the limits on bodies, and health that sees a frozen engine."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from vllm import envs
from vllm.engine.protocol import EngineClient
from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware
from vllm.v1.metrics.prometheus import get_prometheus_registry

from vllm_spyre.adapter.config import deployment_of
from vllm_spyre.adapter.intake import Intake, error_reply
from vllm_spyre.adapter.metrics import BoardCollector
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
            reply = error_reply(HTTPStatus.UNAUTHORIZED, "Send the API key as a bearer token.")
        elif path in HEALTH and (silence := self._board.silence()) > self._settings.frozen_seconds:
            reply = error_reply(HTTPStatus.SERVICE_UNAVAILABLE, f"The engine has made no progress for {silence:.0f} s.")
        elif path not in OPEN and getattr(scope["app"].state, "draining", False):
            reply = error_reply(HTTPStatus.SERVICE_UNAVAILABLE, "The server is shutting down.")
        else:
            reply = self._intake
        await reply(scope, receive, send)

    async def _live(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["app"].state
        engine: EngineClient = state.engine_client
        deployment = deployment_of(engine.vllm_config)
        keys = [key for key in state.args.api_key or [envs.VLLM_API_KEY] if key]
        self._keys = AuthenticationMiddleware(self.app, keys) if keys else None
        self._settings, self._board = deployment.settings, Board(deployment.board)
        self._intake = Intake(self.app, engine.vllm_config)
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
