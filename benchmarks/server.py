"""REST with `ptv1-parts`, from a file to its reply, beside LitServe and the Python API."""

import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import torch

from pointserve.models import load
from pointserve.models.catalog import locate
from tests.server.harness import Server, free_port, wait_for

from . import file_inputs
from .flood import Flood, Shot, ask, post_form
from .inputs import cloud, size_name
from .race import OURS, Race

# A mesh's faces, or a cloud's points.
SIZES = (500, 1_000, 200_000, 1_000_000)
_MESH_SIZES = (500, 1_000_000)
_SMALL = 10_000
_MODEL = "ptv1-parts"
_TARGET = f"/v1/segment?model={_MODEL}"
_CLIENTS, _REQUESTS = 16, 96

_race = partial(Race, in_process=False)


class _Peer:
    """A LitServe server. Its workers poll for requests, so it is paused between its turns."""

    def __init__(self, workers: int) -> None:
        threads = torch.get_num_threads() // workers
        self.port = free_port()
        options = {"--port": self.port, "--workers": workers, "--threads": threads}
        self._process = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.lit_server", str(locate(_MODEL))]
            + [f"{name}={value}" for name, value in options.items()],
            env=os.environ | {"OMP_NUM_THREADS": str(threads)},
            stdout=subprocess.DEVNULL,
            process_group=0,
        )

    def __enter__(self) -> "_Peer":
        try:
            wait_for(self._is_ready, "LitServe")
        except BaseException:
            self.__exit__()
            raise
        os.killpg(self._process.pid, signal.SIGSTOP)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _is_ready(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError("LitServe did not start")
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as connection:
            return bool(ask(connection, b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"))
        return False

    @contextmanager
    def running(self) -> Iterator[None]:
        os.killpg(self._process.pid, signal.SIGCONT)
        try:
            yield
        finally:
            os.killpg(self._process.pid, signal.SIGSTOP)


class _Side:
    """A server, as one client on a kept connection or many clients see it."""

    def __init__(self, port: int) -> None:
        self._port, self._connection = port, None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def ask(self, request: bytes) -> bytes:
        # Not sooner: a server drops a connection that stays silent while the others start.
        self._connection = self._connection or socket.create_connection(("127.0.0.1", self._port))
        return ask(self._connection, request)

    def flood(self, requests: Sequence[bytes], waits: list[list[float]]) -> dict[int, int]:
        """Returns how many replies had each status, and adds their times to `waits`."""
        shots = [Shot("file", request, 1, 200) for request in requests]
        outcome = Flood(self._port, None, shots).run(600, clients=_CLIENTS, most=_REQUESTS)
        waits.append(outcome.reply_seconds)
        return outcome.statuses


def _file(size: int) -> tuple[str, str, bytes]:
    """What it is, its name and its bytes."""
    with tempfile.TemporaryDirectory() as folder:
        if size in _MESH_SIZES:
            points, faces = file_inputs.ring(size // 2 + 6)
            what, path = f"{size_name(size)}-face OBJ", Path(folder, "ring.obj")
            file_inputs.write(path, points.round(6), faces, binary=False)
        else:
            what, path = f"{size_name(size)}-point PLY", Path(folder, "ring.ply")
            file_inputs.write(path, cloud("object", size), None, binary=True)
        return what, path.name, path.read_bytes()


def _check_labels(answers: dict[str, Any]) -> None:
    ours = orjson.loads(answers[OURS])
    for name, answer in answers.items():
        theirs = orjson.loads(answer)
        close = np.isclose(ours["confidence"], theirs["confidence"], atol=0.01)
        # Near ties among neighbours may swap, and trimesh keeps more of a file's digits.
        if (share := (np.equal(ours["labels"], theirs["labels"]) & close).mean()) < 0.97:
            raise AssertionError(f"{name} agrees on only {share:.1%} of the points")


def _check_served(answers: dict[str, Any]) -> None:
    for name, statuses in answers.items():
        if statuses != {200: _REQUESTS}:
            raise AssertionError(f"{name} replied {dict(statuses)}")


def _tails(waits: dict[str, list[list[float]]]) -> str:
    def tail(rounds: list[list[float]]) -> float:
        warm = [seconds for each in rounds[1:] for seconds in each]
        return 1e3 * statistics.quantiles(warm, n=100)[-1]

    ours, theirs = tail(waits[OURS]), min(tail(waits[name]) for name in waits if name != OURS)
    return f"99th percentile {ours:.0f} / {theirs:.0f} ms" + ("" if ours < theirs else ", missed")


def _start(stack: ExitStack, every_way: bool) -> tuple[dict[str, _Side], dict[str, Any]]:
    """Each server's side, and what wakes each peer."""
    threads = torch.get_num_threads()
    ours = stack.enter_context(Server(_MODEL, "--threads", threads, "--keep-alive", 3600))
    sides, awake = {OURS: _Side(ours.port)}, {}
    for workers in {1, threads} if every_way else {threads}:
        peer = stack.enter_context(_Peer(workers))
        name = f"LitServe, {workers} worker{'s' * (workers > 1)}"
        sides[name], awake[name] = _Side(peer.port), peer.running
    for side in sides.values():
        stack.callback(side.close)
    return sides, awake


def races(sizes: Sequence[int]) -> Iterator[Race]:
    from .lit_server import EXACT

    with ExitStack() as stack:
        sides, awake = _start(stack, every_way=len(sizes) > 1)
        model, small = cache(partial(load, _MODEL, device="cpu")), []
        for size in sizes:
            what, name, data = _file(size)
            request, exactly = (post_form(_TARGET, each, data) for each in (name, EXACT + name))
            peers = {key: partial(side.ask, request) for key, side in sides.items()}
            ours = peers.pop(OURS)
            exact = {key: partial(sides[key].ask, exactly) for key in peers}
            yield _race("REST", what, ours, peers, _check_labels, 3, checked=exact, awake=awake)
            if size <= _SMALL:
                small.append(request)
                direct = {"our Python API": lambda data=data: model().predict(data).to_json()}
                yield _race("REST's own cost", what, ours, direct, _check_labels, target=0.8)

        if small:
            waits: dict[str, list[list[float]]] = defaultdict(list)
            floods = {key: partial(side.flood, small, waits[key]) for key, side in sides.items()}
            yield _race(
                f"REST, {_CLIENTS} clients",
                f"{_REQUESTS} small files",
                floods.pop(OURS),
                floods,
                _check_served,
                target=4,
                note=partial(_tails, waits),
                awake=awake,
            )
