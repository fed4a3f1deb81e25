"""What stands before every route: the probes, the API key and the drain."""

import asyncio
import os
from http import HTTPStatus

from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose
from vllm import envs
from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware
from vllm.logger import init_logger
from vllm.v1.metrics.prometheus import get_prometheus_registry

from vllm_spyre.adapter.server.drain import Drain
from vllm_spyre.adapter.server.health import Health
from vllm_spyre.adapter.server.intake import Intake, error_reply
from vllm_spyre.adapter.server.metrics import CountersCollector
from vllm_spyre.adapter.server.summary import summary
from vllm_spyre.adapter.startup.config import deployment_of
from vllm_spyre.core.config import settings
from vllm_spyre.core.counters import Counters

logger = init_logger("vllm.spyre")

LIVENESS = ("/health", "/ping")
READINESS = "/ready"
PUBLIC = ("/metrics", "/version")  # vLLM asks for the key under a few prefixes; we ask on all but these and the probes
DRAINING = "The server is shutting down."


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._health: Health | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(scope, receive, send)
        else:
            await self._handler(scope)(scope, receive, send)

    def _handler(self, scope: Scope) -> ASGIApp:
        path = get_route_path(scope)
        draining = self._drain.begun
        if path in (*LIVENESS, READINESS):
            return self._probe(path, draining)
        if path in PUBLIC:
            return self.app
        if not self._has_key(scope):
            return error_reply(HTTPStatus.UNAUTHORIZED, "Send the API key as a bearer token.")
        if draining:
            return error_reply(HTTPStatus.SERVICE_UNAVAILABLE, DRAINING)
        return self._drain

    def _probe(self, path: str, draining: bool) -> ASGIApp:
        if draining and path == READINESS:
            return error_reply(HTTPStatus.SERVICE_UNAVAILABLE, DRAINING)
        if draining:  # a restart would cut the streams, and --shutdown-timeout bounds the wait
            return Response()
        fault = self._health.fault() if self._health else None
        if fault:
            return error_reply(HTTPStatus.SERVICE_UNAVAILABLE, fault)
        return self._vllm_health if path == READINESS else self.app

    async def _vllm_health(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.app({**scope, "path": "/health"}, receive, send)

    def _has_key(self, scope: Scope) -> bool:
        if self._keys is None or scope.get("method") == "OPTIONS":  # a browser's preflight carries none
            return True
        return self._keys.verify_token(Headers(scope=scope))

    async def _lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["app"].state
        scope["app"].router.default = _no_route
        keys = [key for key in state.args.api_key or [envs.VLLM_API_KEY] if key]
        self._keys = AuthenticationMiddleware(self.app, keys) if keys else None
        self._drain = state.drain = Drain(Intake(self.app, state.vllm_config, settings.read(os.environ)))
        if state.engine_client is None:  # `vllm launch render`
            await self.app(scope, receive, send)
            return

        deployment = deployment_of(state.vllm_config)
        counters = Counters(deployment.counters)
        self._health = Health(counters, deployment.settings.frozen_seconds)
        get_prometheus_registry().register(CountersCollector(counters, deployment))
        logger.info(summary(deployment, state.args))
        pings = asyncio.create_task(self._health.keep_pinging(state.engine_client))
        try:
            await self.app(scope, receive, send)
        finally:
            pings.cancel()


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    """vLLM adds only the routes that its model can serve, and FastAPI's own 404 gives no cause."""
    message = (
        f"This server has no route {get_route_path(scope)}. An OpenAI client's base URL ends in /v1. "
        "Each kind of model has its own route: /v1/chat/completions for chat, /v1/embeddings for an embedder, "
        "/v1/rerank for a reranker, /classify for a text classifier and /pooling for a token classifier."
    )
    reply = error_reply(HTTPStatus.NOT_FOUND, message) if scope["type"] == "http" else WebSocketClose()
    await reply(scope, receive, send)
