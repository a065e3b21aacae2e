"""A real server process on loopback, tiny models for it, and files to send it.

    with Server(tiny_model(tmp_path / "parts", "segmentation"), "--max-points", 1000) as server:
        server.client.post("/v1/segment", content=cloud_ply(500))

`conftest.py` has a shared one, as the `server` fixture.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from http.client import HTTPResponse

import httpx
import numpy as np
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from pointserve.models.folder import save
from pointserve.models.manifest import Manifest
from pointserve.models.networks import PointTransformerSettings

PATIENCE = 900  # seconds: a first start compiles every kernel, perhaps on a loaded machine
# The gauges that are 0 when nothing is in flight.
HELD = (
    "requests_in_flight",
    "buffered_bytes",
    "buffered_points",
    "reserved_memory_bytes",
    "backlog_seconds",
    "workers_busy",
    "queue_depth",
)
CLASSES = ("back", "seat", "leg")

CUBE = (
    b"v 0 0 0\nv 2 0 0\nv 2 1 0\nv 0 1 0\nv 0 0 3\nv 2 0 3\nv 2 1 3\nv 0 1 3\n"
    b"f 1 4 3 2\nf 5 6 7 8\nf 1 2 6 5\nf 2 3 7 6\nf 3 4 8 7\nf 4 1 5 8\n"
)


def cloud_ply(count, seed=0):
    points = np.random.default_rng(seed).normal(size=(count, 3)).astype("<f4")
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex {count}\n"
        "property float x\nproperty float y\nproperty float z\nend_header\n"
    )
    return header.encode() + points.tobytes()


def tiny_model(folder, task, seed=0, **fields):
    """Write a model folder with random weights, and return it."""
    network = PointTransformerSettings(channels=(32, 32), depths=(0, 1), neighbours=(8, 8))
    manifest = Manifest(task=task, network=network, classes=CLASSES, **fields)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        save(folder, manifest, manifest.build_network())
    return folder


def wait_for(condition, what, patience=PATIENCE):
    """Poll until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    """The path of a program that a test needs; skips the test where it is not installed."""
    return shutil.which(name) or pytest.skip(f"needs the program {name}")


def environment(**variables):
    """This process's variables, less any server options that the developer has set."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("POINTSERVE_") or name == "POINTSERVE_CACHE_DIR"
    }
    return kept | {name: str(value) for name, value in variables.items()}


class Server:
    """`pointserve serve ARGUMENTS` on a free port. As a context manager it waits until ready.

    Attributes:
        url, client: its address, and an httpx client for it.
        lines: what it has printed so far.

    Args:
        prelude: Python source that runs in the process first, to stage a fault.
        command: another way to start it, in place of all the rest.
    """

    def __init__(self, *arguments, env=None, prelude="", command=None):
        source = f"{prelude}\nfrom pointserve.cli.main import main\nraise SystemExit(main())"
        serve = [sys.executable, "-u", "-c", source, "serve", "--port", 0, *arguments]
        self._data = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # for its jobs
        self.process = subprocess.Popen(
            [str(word) for word in command or serve],
            env=environment(**{"XDG_DATA_HOME": self._data.name} | (env or {})),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.lines = []
        self.client = httpx.Client(timeout=PATIENCE, trust_env=False)
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def _read_output(self):
        with self.process.stdout as output:
            for line in output:
                self.lines.append(line.rstrip("\n"))

    def __enter__(self):
        try:
            self.wait_until_listening()
            self.wait_until_ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def wait_for(self, condition, what):
        def check():
            result = condition()
            assert result or self._reader.is_alive(), "\n".join(["the server exited:", *self.lines])
            return result

        return wait_for(check, what)

    def wait_until_listening(self):
        found = self.wait_for(lambda: [entry for entry in self.log if "url" in entry], "the port")
        self.url = self.client.base_url = found[0]["url"]
        self.port = int(self.url.rpartition(":")[2])
        self.pid = found[0]["pid"]

    def wait_until_ready(self):
        self.wait_for(lambda: any("Ready on" in line for line in self.lines), "the warm-up")

    def terminate(self):
        """Send SIGTERM to the server itself, whatever started it, and wait until it has noticed."""
        os.kill(self.pid, signal.SIGTERM)
        self.wait_for(lambda: any("Stopping" in line for line in self.lines), "the stop")

    def exit_status(self):
        """Wait for the process to end, and for the last of its output."""
        status = self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        return status

    def close(self):
        self.client.close()
        self.process.kill()
        self.exit_status()
        self._data.cleanup()

    @property
    def log(self):
        return [json.loads(line) for line in self.lines if line.startswith("{")]

    def logged(self, request_id):
        """The log's entries about one request, once there are any."""
        return self.wait_for(
            lambda: [entry for entry in self.log if entry.get("request_id") == request_id],
            "a log line",
        )

    def samples(self):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of a metric's series that have these labels."""
        matching = (s for s in self.samples() if labels.items() <= s.labels.items())
        return sum(sample.value for sample in matching if sample.name == name)

    def wait_for_metric(self, name, value, **labels):
        self.wait_for(lambda: self.metric(name, **labels) == value, f"{name} to be {value}")

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def begin_post(self, target, **headers):
        """A socket on which a request's headers have been sent, and none of its body."""
        lines = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
        connection = self.connect()
        head = "\r\n".join([f"POST {target} HTTP/1.1", "Host: localhost", *lines, "", ""])
        connection.sendall(head.encode())
        return connection


def read_reply(connection):
    """The reply that comes on a socket, as httpx would give it."""
    with HTTPResponse(connection) as reply:
        reply.begin()
        return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


def assert_problem(reply, status, code, *words):
    assert reply.headers["content-type"] == "application/problem+json", reply.text
    problem = reply.json()
    assert (reply.status_code, problem["code"]) == (status, code), problem
    assert problem["status"] == status
    assert problem["request_id"] == reply.headers["x-request-id"]
    for word in words:
        assert word in problem["detail"]
