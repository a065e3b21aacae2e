"""Numba's thread pool aborts the process when misused, so each case runs in one of its own."""

import os
import subprocess
import sys

import pytest

SET_UP = """
import torch
from pointserve import ops

torch.manual_seed(0)
points, offsets = torch.rand(6000, 3), torch.tensor([0, 2500, 6000])

def work(_=None):
    picks = ops.farthest_point_sample(points, offsets, offsets // 4)
    return picks.tolist(), ops.knn(points, offsets, points, offsets, 8)[0].tolist()

torch.set_num_threads(1)
expected = work()
torch.set_num_threads(3)
"""


def run(script, **environment):
    environment = {**os.environ, "NUMBA_NUM_THREADS": "4", **environment}
    done = subprocess.run(
        [sys.executable, "-c", SET_UP + script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_concurrent_calls_agree_with_one_thread(layer):
    script = """
from concurrent.futures import ThreadPoolExecutor
import numba

with ThreadPoolExecutor(4) as pool:
    assert all(result == expected for result in pool.map(work, range(12)))
assert numba.threading_layer()  # raises unless the pool was really used
assert work() == expected and torch.get_num_threads() == 3
"""
    run(script, NUMBA_THREADING_LAYER=layer)


def test_forked_child_works():
    run("""
import os, signal

work()
if not os.fork():
    signal.alarm(30)
    os._exit(work() != expected or torch.ones(1 << 20).sum().item() != 1 << 20)
assert os.wait()[1] == 0
""")


def test_import_needs_no_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    environment = {**os.environ, "POINTSERVE_CACHE_DIR": str(tmp_path / "file" / "cache")}
    script = "from pointserve.geometry.frame import *; print(Frame.around(np.eye(3)).centre)"
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == "(0.5, 0.5, 0.5)"
