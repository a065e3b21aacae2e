"""Turns uploads away cheaply while the server is full, so that refusing does not crowd out work.

The whole way through the app would cost many times as much, and a new connection besides.
"""

import asyncio
import logging
import math
from http import HTTPStatus
from time import monotonic

from .admission import SMALL_UPLOAD, overloaded
from .body import is_too_large, too_large
from .exchange import usable_id
from .metrics import Metrics
from .problems import Problem, problem_response
from .registry import ROUTES
from .service import Service
from .trace import Trace

_log = logging.getLogger(__name__)

_LOG_SECONDS = 10
_ID = "\x7f" * 8  # holds the place of the request's id


class _Canned:
    """The app's own reply to a problem, made once."""

    def __init__(self, problem: Problem) -> None:
        reply = problem_response(problem.code, problem.detail, {"path": "/", "trace": Trace(_ID)})
        self.status = reply.status_code
        self._body = bytes(reply.body).split(_ID.encode())
        first = f"HTTP/1.1 {self.status} {HTTPStatus(self.status).phrase}".encode()
        lines = [b"%s: %s" % pair for pair in reply.raw_headers if pair[0] != b"content-length"]
        lines += [b"server-timing: total;dur=0", b"x-content-type-options: nosniff"]
        self._head = b"\r\n".join([first, *lines])

    def fill(self, request_id: bytes, last: bool) -> bytes:
        body = request_id.join(self._body)
        closing = b"connection: close\r\n" if last else b""
        form = b"%s\r\nx-request-id: %s\r\ncontent-length: %d\r\n%s\r\n%s"
        return form % (self._head, request_id, len(body), closing, body)


class Shedder:
    """Used from the event loop only."""

    def __init__(self, service: Service, metrics: Metrics) -> None:
        self._admission, self._metrics = service.admission, metrics
        self._keys, self._max_bytes = service.keys, service.limits.max_bytes
        self._routes = {
            f"{prefix}{route}".encode(): route
            for route in ROUTES.values()
            for prefix in ("", service.settings.root_path)
        }
        self._busy = _Canned(overloaded(f"{self._admission.max_requests} requests"))
        self._too_large = _Canned(too_large(self._max_bytes))
        self._unlogged, self._logged_at = 0, -math.inf
        self._let_in = 0

    def refusal(
        self, url: bytes, headers: list[tuple[bytes, bytes]], reusable: bool
    ) -> tuple[bytes, bool] | None:
        """The whole reply to a POST, and whether it is its connection's last; or None."""
        if not (route := self._routes.get(url.partition(b"?")[0])):
            return None
        if self._admission.requests + self._let_in < self._admission.max_requests:
            self._count_let_in()
            return None
        named = dict(headers)
        digits = named.get(b"content-length", b"")
        if not 0 < len(digits) < 20 or b"origin" in named:  # CORS is the app's.
            return None
        if self._keys and not self._keys.caller(named.get(b"authorization", b"").decode("latin-1")):
            return None  # A stranger learns nothing of the load or the limits, and must not retry.
        size = int(digits)
        canned = self._too_large if is_too_large(size, self._max_bytes) else self._busy
        self._count(route, canned.status)
        # Only a small body is worth discarding, and one that waits for leave may never come.
        last = not reusable or size > SMALL_UPLOAD or b"expect" in named
        request_id = usable_id(named.get(b"x-request-id", b"").decode("latin-1"))
        return canned.fill(request_id.encode(), last), last

    def _count_let_in(self) -> None:
        """The app admits them on the loop's next turn. Till then one free place would take all."""
        if not self._let_in:
            asyncio.get_running_loop().call_soon(setattr, self, "_let_in", 0)
        self._let_in += 1

    def _count(self, route: str, status: int) -> None:
        self._metrics.count("", route, status)
        self._unlogged += 1
        if (now := monotonic()) - self._logged_at >= _LOG_SECONDS:
            fields = {"code": "overloaded", "refused": self._unlogged}
            _log.info("Full: refused %d more uploads", self._unlogged, extra={"fields": fields})
            self._unlogged, self._logged_at = 0, now
