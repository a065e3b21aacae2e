"""A load generator cheap enough to share the server's cores: ready-made bytes on bare sockets."""

import math
import random
import re
import selectors
import socket
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

_TICK, _PROBE_SECONDS, _PATIENCE = 0.01, 0.1, 300
_MOST_CONNECTIONS = 900
_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)")


@dataclass(frozen=True)
class Shot:
    """A whole request, how often it is sent, and its right reply. A 429 is always right."""

    name: str
    request: bytes
    weight: float
    status: int
    is_right: Callable[[bytes], bool] = bool


def post(target: str, body: bytes, declared: int | None = None, headers: str = "") -> bytes:
    """With `declared`, only the head of a body of that size, as curl sends before a large one."""
    headers += "Expect: 100-continue\r\n" if declared else ""
    size = declared or len(body)
    head = f"POST {target} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {size}\r\n\r\n"
    return head.encode() + body


def post_form(target: str, name: str, file: bytes) -> bytes:
    """A file as `curl --form file=@name` sends it."""
    mark = "-" * 24 + "dOp3hQy0Vb7XcT5nLr2wZa"
    head = f'--{mark}\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n'
    body = head.encode() + file + f"\r\n--{mark}--\r\n".encode()
    return post(target, body, headers=f"Content-Type: multipart/form-data; boundary={mark}\r\n")


def ask(connection: socket.socket, request: bytes) -> bytes:
    """The body of a 200. `http.client` would add its own parsing to a short request's time."""
    connection.sendall(request)
    with connection.makefile("rb") as reply:
        head = b"".join(takewhile(bytes.strip, reply))
        if not head.startswith(b"HTTP/1.1 200"):
            raise OSError(f"the server replied {head[:40]!r}")
        return reply.read(int(_LENGTH.findall(head)[0]))


_PROBE = Shot("probe", b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n", 0, 200)


@dataclass
class Outcome:
    """`statuses` and `wrong` count every request; `completed` only the 200s within `seconds`."""

    seconds: float
    sent: int = 0
    completed: int = 0
    statuses: Counter[int] = field(default_factory=Counter)
    wrong: Counter[str] = field(default_factory=Counter)
    reply_seconds: list[float] = field(default_factory=list)
    probe_seconds: list[float] = field(default_factory=list)
    resident_bytes: list[int] = field(default_factory=list)


@dataclass(slots=True)
class _Call:
    shot: Shot
    unsent: memoryview
    began: float
    reply: bytes = b""


class Flood:
    """Sends a mix of requests to a server on loopback. With `pid`, watches health and memory."""

    def __init__(self, port: int, pid: int | None, shots: Sequence[Shot]) -> None:
        self._port, self._status = port, pid and Path(f"/proc/{pid}/status")
        self._order = random.Random(0).choices(shots, [shot.weight for shot in shots], k=1009)
        self._selector = selectors.DefaultSelector()
        self._idle: deque[socket.socket] = deque()
        self._calls: dict[socket.socket, _Call] = {}
        self._outcome, self._end = Outcome(0), 0.0

    def run(
        self, seconds: float, *, clients: int = 0, rate: float = 0, most: float = math.inf
    ) -> Outcome:
        """So many clients that each wait for their reply, or else so many requests a second."""
        if rate:
            self._open_pool()
        outcome = self._outcome = Outcome(seconds)
        start = next_probe = time.perf_counter()
        self._end = start + seconds
        while (now := time.perf_counter()) < self._end and outcome.sent < most:
            if self._status and now >= next_probe:
                next_probe = now + _PROBE_SECONDS
                self._send(_PROBE, self._connect())
                resident = re.findall(r"VmRSS:\s*(\d+)", self._status.read_text())[0]
                outcome.resident_bytes.append(int(resident) << 10)
            due = int(rate * (now - start)) - outcome.sent if rate else clients - len(self._calls)
            for _ in range(
                int(min(due, _MOST_CONNECTIONS - len(self._calls), most - outcome.sent))
            ):
                shot = self._order[outcome.sent % len(self._order)]
                self._send(shot, self._idle.popleft() if self._idle else self._connect())
                outcome.sent += 1
            if rate:  # Waking for each reply would cost more than the server's refusal does.
                time.sleep(_TICK)
            self._attend(0 if rate else _TICK)
        while self._calls:
            if time.perf_counter() > self._end + _PATIENCE:
                raise TimeoutError(f"{len(self._calls)} requests got no reply")
            self._attend(_TICK)
        while self._idle:
            self._close(self._idle.pop())
        return outcome

    def _open_pool(self) -> None:
        """As a proxy has. The probes come on new connections."""
        self._idle.extend(self._connect() for _ in range(_MOST_CONNECTIONS))
        self._outcome = Outcome(0)
        self._send(_PROBE, self._connect())
        while self._calls:  # By its reply, the server has accepted them all.
            self._attend(_TICK)

    def _connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self._port))
        connection.setblocking(False)
        self._selector.register(connection, selectors.EVENT_READ)
        return connection

    def _close(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        connection.close()

    def _send(self, shot: Shot, connection: socket.socket) -> None:
        call = self._calls[connection] = _Call(shot, memoryview(shot.request), time.perf_counter())
        call.unsent = call.unsent[connection.send(call.unsent) :]
        if call.unsent:
            self._selector.modify(connection, selectors.EVENT_WRITE)

    def _attend(self, timeout: float) -> None:
        for key, _ in self._selector.select(timeout):
            connection = key.fileobj
            assert isinstance(connection, socket.socket)
            if (call := self._calls.get(connection)) is None:
                self._idle.remove(connection)  # The server has closed it for lying idle.
                self._close(connection)
                continue
            if call.unsent:
                call.unsent = call.unsent[connection.send(call.unsent) :]
                if not call.unsent:
                    self._selector.modify(connection, selectors.EVENT_READ)
                continue
            if not (piece := connection.recv(1 << 16)):
                raise ConnectionError(f"the server gave no whole reply to {call.shot.name}")
            call.reply += piece
            head, whole, body = call.reply.partition(b"\r\n\r\n")
            if whole and len(body) >= int(_LENGTH.findall(head)[0]):
                self._judge(self._calls.pop(connection), int(head[9:12]), body)
                if call.shot is _PROBE or b"\r\nconnection: close" in head:
                    self._close(connection)
                else:
                    self._idle.append(connection)

    def _judge(self, call: _Call, status: int, body: bytes) -> None:
        outcome, shot, now = self._outcome, call.shot, time.perf_counter()
        if shot is _PROBE:
            outcome.probe_seconds.append(now - call.began)
        else:
            outcome.statuses[status] += 1
            outcome.reply_seconds.append(now - call.began)
            outcome.completed += status == 200 and now < self._end
        refused = status == 429 and shot is not _PROBE
        if not refused and (status != shot.status or not shot.is_right(body)):
            outcome.wrong[f"{shot.name}: {status}"] += 1
