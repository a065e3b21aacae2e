"""uvicorn's HTTP/1.1 protocol, with the limits that it lacks: no client holds on for ever."""

import asyncio
import math
from typing import Any, ClassVar

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .shedding import Shedder
from .transport import JoiningTransport

MAX_HEADER_BYTES = 64 << 10
# A client that comes straight back after a refusal is not read from for this long.
_REST_SECONDS = 0.05


class Connection(HttpToolsProtocol):
    """Drops a client that takes too long over its headers, or that stops reading its reply."""

    patience: ClassVar[float]
    shedder: ClassVar[Shedder]

    _discarding = False  # the body of a request that has been refused
    _last = False  # whether the connection ends with it
    _refused_at = -math.inf
    _due: float | None = None  # when the connection is dropped, unless something happens first
    _kept_alive = False  # whether that is only the end of its keep-alive
    _timer: asyncio.TimerHandle | None = None
    _timer_due = math.inf
    _header_bytes = 0  # of headers or trailers that have not ended yet

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.transport = JoiningTransport(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._end_keep_alive()
        self._header_bytes += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as stop:
                data = self._without_upgrade() + data[stop.args[0] :]
            except httptools.HttpParserError:
                self.send_400_response("The request is not valid HTTP/1.1.")
                return
        if self._header_bytes > MAX_HEADER_BYTES:
            self.send_400_response("The request's headers are too long.")
        self._time_if_between_requests()

    def _time_if_between_requests(self) -> None:
        """Any byte stops uvicorn's own timer for idle connections, even a blank line."""
        if self._due is None and self.timeout_keep_alive_task is None and self._is_idle():
            self._start_timer()

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _without_upgrade(self) -> bytes:
        """The request's head again, for a new parser, less its offer of another protocol.

        The parser skips the body of such a request, and Java's client offers HTTP/2 by default.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        self.parser = httptools.HttpRequestParser(self)
        lines = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([b"%s %s HTTP/%s" % (method, self.url, version), *lines, b"", b""])

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._end_keep_alive()

    def _end_keep_alive(self) -> None:
        if self._kept_alive:
            self._stop_timer()
        self._unset_keepalive_if_required()

    def on_headers_complete(self) -> None:
        if self.parser.get_method() == b"CONNECT":  # an upgrade whatever its headers say
            raise httptools.HttpParserError("this is no proxy")
        if not self.parser.should_upgrade():
            self._header_bytes = 0
            if self._last or self._shed():
                return
            if not self.flow.write_paused:
                self._stop_timer()
            super().on_headers_complete()

    def _shed(self) -> bool:
        parser = self.parser
        if parser.get_method() != b"POST" or self.flow.write_paused or not self._is_idle():
            return False
        reusable = parser.get_http_version() == "1.1" and parser.should_keep_alive()
        if refusal := self.shedder.refusal(self.url, self.headers, reusable):
            reply, self._last = refusal
            self._discarding = True
            self.transport.write(reply)
        return self._discarding

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if not self._discarding:
            super().on_body(body)

    def _end_refusal(self) -> None:
        if self._last:
            self.transport.close()
            return
        self._discarding = False
        if not self.flow.write_paused:
            self._start_timer(self.timeout_keep_alive)
            self._kept_alive = True
        now, before = self.loop.time(), self._refused_at
        self._refused_at = now
        if now - before < 2 * _REST_SECONDS:
            self.flow.pause_reading()
            self.loop.call_later(_REST_SECONDS, self._end_rest)

    def _end_rest(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        if self._discarding:
            self._end_refusal()
        elif not self.parser.should_upgrade():
            super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_timer()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_timer()
        self._time_if_between_requests()

    def _start_timer(self, seconds: float | None = None) -> None:
        """A timer that is early sets itself again, which is cheaper than one for each refusal."""
        self._due, self._kept_alive = self.loop.time() + (seconds or self.patience), False
        if self._due < self._timer_due:
            self._set_timer(self._due)

    def _set_timer(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = self.loop.call_at(due, self._on_timer), due

    def _on_timer(self) -> None:
        rung, self._timer, self._timer_due = self._timer_due, None, math.inf
        if self._due is not None and self._due > rung:
            self._set_timer(self._due)
        elif self._due is not None:
            self.transport.abort()

    def _stop_timer(self) -> None:
        self._due, self._kept_alive = None, False


def connection_class(patience: float, shedder: Shedder) -> type[Connection]:
    """The class for uvicorn, which passes a protocol no settings but its own."""
    return type("Connection", (Connection,), {"patience": patience, "shedder": shedder})
