"""Read a request's body within its limits, before any route parses it."""

from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm import envs
from vllm.config import VllmConfig

from vllm_spyre.adapter.config import deployment_of
from vllm_spyre.core import bodies


class Intake:
    def __init__(self, app: ASGIApp, config: VllmConfig) -> None:
        self.app = app
        self._settings = deployment_of(config).settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            reply = self.app
        elif (body := await self._body(Headers(scope=scope), receive)) is None:
            limit = f"{self._settings.max_body_mb} MiB (VLLM_SPYRE_MAX_BODY_MB)"
            reply = error_reply(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The request's body is over the limit of {limit}."
            )
        elif fault := bodies.fault(b"".join(part.get("body", b"") for part in body), envs.VLLM_MAX_N_SEQUENCES):
            reply = error_reply(HTTPStatus.BAD_REQUEST, fault)
        else:
            reply, receive = self.app, _replay(body, receive)
        await reply(scope, receive, send)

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


def error_reply(status: HTTPStatus, message: str) -> ASGIApp:
    error = {"message": message, "type": status.phrase, "param": None, "code": status.value}
    return JSONResponse({"error": error}, status.value)
