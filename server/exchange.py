"""What happens around every request: its id and timing, its errors, its metrics and log line."""

import asyncio
import logging
import random
import re
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..geometry import InputError
from ..models.device import DeviceError
from .logs import log_request
from .metrics import Metrics
from .problems import Problem, problem_response
from .trace import Trace

_log = logging.getLogger(__name__)

_USABLE_ID = re.compile(r"[\w.:=+/-]{1,128}", re.ASCII)
_ids = random.Random()  # An id is no secret, so it needs no system call.
_PIECE = 256 << 10
# How long to go on discarding a refused body: in all, and once it has stopped coming.
_LINGER_SECONDS, _LINGER_IDLE_SECONDS = 30, 2


def usable_id(given: str) -> str:
    return given if _USABLE_ID.fullmatch(given) else f"{_ids.getrandbits(128):032x}"


class Exchange:
    """The two directions of one request, as the routes see them."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        self.trace = Trace(usable_id(headers.get("x-request-id", "")))
        self.replying = False
        self._receive, self._send = receive, send
        self._unread = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"

    async def receive(self) -> Message:
        message = await self._receive()
        self._unread = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.replying = True
            self.trace.status = message["status"]
            message["headers"] = [
                *message["headers"],
                (b"x-request-id", self.trace.id.encode()),
                (b"server-timing", self.trace.server_timing()),
                (b"x-content-type-options", b"nosniff"),
                *([(b"connection", b"close")] if self._unread else []),
            ]
            await self._send(message)
            return
        # In pieces, each waiting for the last, so that a slow reader keeps its place in flight.
        body = memoryview(message.get("body", b""))
        for start in range(0, len(body), _PIECE):
            await self._send({**message, "body": body[start : start + _PIECE], "more_body": True})

    async def finish(self) -> None:
        """End the reply, which the client already has in full.

        Most clients read only after they have sent everything. Closing on one that is still
        sending would show it a reset connection in place of the refusal.
        """
        if self._unread:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while self._unread:
                        async with asyncio.timeout(_LINGER_IDLE_SECONDS):
                            await self.receive()
        if self.replying:
            await self._send({"type": "http.response.body"})


class ExchangeMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        trace = scope["trace"] = exchange.trace
        try:
            with trace.held:
                await self._answer(scope, exchange)
        finally:
            trace.over = True
            if route := scope.get("route"):
                trace.route = route.path_format
            self._metrics.observe(trace)
            asyncio.get_running_loop().call_soon(log_request, trace, scope)  # after the reply
        await exchange.finish()

    async def _answer(self, scope: Scope, exchange: Exchange) -> None:
        trace, retry_after = exchange.trace, None
        try:
            await self._app(scope, exchange.receive, exchange.send)
            return
        except ClientDisconnect:
            return
        except InputError as error:
            trace.code, detail = error.cause, error.message
        except Problem as problem:
            trace.code, detail, retry_after = problem.code, problem.detail, problem.retry_after
        except DeviceError as error:
            _log.error("The GPU failed: %s", error, extra={"fields": {"request_id": trace.id}})
            trace.code, detail = "device_failed", "the server's GPU cannot do the work now"
        except Exception:
            if exchange.replying:
                raise
            _log.exception("A request failed", extra={"fields": {"request_id": trace.id}})
            trace.code = "internal_error"
            detail = "the server failed; its log has the cause under this request's id"
        response = problem_response(trace.code, detail, scope)
        if retry_after:
            response.headers["Retry-After"] = str(retry_after)
        await response(scope, exchange.receive, exchange.send)
