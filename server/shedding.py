"""Turns uploads away cheaply while the server is full, so that refusing does not crowd out work.

The whole way through the app would cost several times as much, and a new connection besides.
"""

import logging
from time import monotonic

from .admission import SMALL_UPLOAD, Admission, overloaded
from .exchange import usable_id
from .metrics import Metrics
from .problems import problem_response
from .registry import ROUTES
from .trace import Trace

_log = logging.getLogger(__name__)

_LOG_SECONDS = 10
_ID = "\x7f" * 8  # holds the place of the request's id


class Shedder:
    """Used from the event loop only."""

    def __init__(self, admission: Admission, metrics: Metrics, root_path: str) -> None:
        self._admission, self._metrics = admission, metrics
        self._routes = {
            f"{prefix}{route}".encode(): route
            for route in ROUTES.values()
            for prefix in ("", root_path)
        }
        problem = overloaded(f"{admission.max_requests} requests")
        reply = problem_response(problem.code, problem.detail, {"path": "/", "trace": Trace(_ID)})
        self._body = bytes(reply.body).split(_ID.encode())
        lines = [b"%s: %s" % pair for pair in reply.raw_headers if pair[0] != b"content-length"]
        lines += [b"server-timing: total;dur=0", b"x-content-type-options: nosniff"]
        self._head = b"\r\n".join([b"HTTP/1.1 429 Too Many Requests", *lines])
        self._unlogged, self._logged_at = 0, -_LOG_SECONDS

    def refusal(self, url: bytes, headers: list[tuple[bytes, bytes]]) -> bytes | None:
        """The whole reply to a POST, whose body is then to be discarded; None for the usual way."""
        if self._admission.requests < self._admission.max_requests:
            return None
        route, named = self._routes.get(url.partition(b"?")[0]), dict(headers)
        size = named.get(b"content-length", b"")
        if not route or b"expect" in named or b"origin" in named:
            return None
        if not 0 < len(size) < 9 or int(size) > SMALL_UPLOAD:
            return None
        self._count(route)
        id = usable_id(named.get(b"x-request-id", b"").decode("latin-1")).encode()
        body = id.join(self._body)
        tail = b"\r\nx-request-id: %s\r\ncontent-length: %d\r\n\r\n" % (id, len(body))
        return self._head + tail + body

    def _count(self, route: str) -> None:
        self._metrics.count("", route, 429)
        self._unlogged += 1
        if (now := monotonic()) - self._logged_at >= _LOG_SECONDS:
            fields = {"code": "overloaded", "refused": self._unlogged}
            _log.info("Full: refused %d more uploads", self._unlogged, extra={"fields": fields})
            self._unlogged, self._logged_at = 0, now
