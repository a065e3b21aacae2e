"""Ray nodes for tests. Ray probes outside addresses, so it starts only where there are none."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from pointserve.ops.jit import cache_root
from tests.conftest import ROOT
from tests.server.harness import environment

PORT = 6379
# Even so, a node gives up if its agents take 15 s to start.
FOR_A_LOADED_MACHINE = {
    "RAY_agent_register_timeout_ms": 600_000,
    "RAY_worker_register_timeout_seconds": 600,
    "RAY_enable_worker_prestart": 0,
    "RAY_prestart_worker_first_driver": 0,
}


def run_isolated(module, home):
    """Run a module where loopback is the only network, and where no process outlives it."""
    unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid():
        unshare.append("--map-root-user")
    # The shell stays, as the first process, to reap orphans.
    inside = [*unshare, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]
    try:
        subprocess.run([*inside, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs unshare, ip, and the right to make a network namespace")
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    variables = environment(
        HOME=home,
        POINTSERVE_CACHE_DIR=cache_root(),
        OMP_NUM_THREADS=1,
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0,
        RAY_USAGE_STATS_ENABLED=0,
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
        RAY_AUTH_MODE="token",
        RAY_TMPDIR=home,
        **FOR_A_LOADED_MACHINE,
    )
    command = [*inside, sys.executable, "-u", "-m", module]
    return subprocess.run(command, env=variables, cwd=ROOT, timeout=3600).returncode


def check_isolated():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray may not start here"


class Cluster:
    """Nodes of one CPU each. They cannot see the folder `hidden`, as on other machines."""

    def __init__(self, hidden):
        check_isolated()
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
        self._host = subprocess.Popen(
            [*hide, sys.executable, "-u", "-m", "tests.server.cluster.nodes"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def add_node(self):
        """The first is the head."""
        print(file=self._host.stdin, flush=True)
        started = next(line for line in self._host.stdout if line.startswith("raylet "))
        return Node(int(started.split()[1]))


class Node:
    def __init__(self, raylet):
        self._raylet = raylet

    def processes(self):
        found = [self._raylet]
        for pid in found:
            with suppress(OSError):
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    found += map(int, children.read_text().split())
        return found

    def replicas(self):
        found = []
        for pid in self.processes():
            with suppress(OSError):
                if b"ServeReplica" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    found.append(pid)
        return found

    def kill(self):
        for pid in [*self.replicas(), *self.processes()]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def host_nodes():
    """Start a node for each line of input, with Ray's own class for clusters on one machine."""
    check_isolated()
    from ray import cluster_utils

    cluster = cluster_utils.Cluster()
    for _ in sys.stdin:
        node = cluster.add_node(
            num_cpus=1,
            object_store_memory=200 << 20,
            include_dashboard=False,
            include_log_monitor=False,
            no_monitor=True,
            gcs_server_port=None if cluster.head_node else PORT,
        )
        print("raylet", node.all_processes["raylet"][0].process.pid)


if __name__ == "__main__":
    host_nodes()
