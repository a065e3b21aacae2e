"""A damaged file gives a ReadError or a sound shape, and a hostile one a quick refusal."""

import os
import struct
import subprocess
import sys

import pytest

from pointserve.geometry.formats import warm_up
from tests.allocations import traced
from tests.conftest import ROOT
from tests.geometry import make_ply, random_mesh, refusal
from tests.geometry.fuzz import files
from tests.geometry.makers import bombs, make_las


@pytest.mark.parametrize("encoding", ["binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("seed", range(4))
def test_binary_cut_anywhere_is_truncated(encoding, seed):
    data = make_ply(encoding, random_mesh(seed))
    assert {refusal(data[:size]).cause for size in range(3, len(data))} == {"truncated"}


def test_text_ply_cut_before_its_last_number_is_truncated():
    elements = random_mesh(3)
    del elements["edge"]
    data = make_ply("ascii", elements)
    assert {refusal(data[:size]).cause for size in range(3, data.rindex(b" ") + 2)} == {"truncated"}


@pytest.mark.parametrize(
    "name",
    [
        *("binary.stl", "binary.pcd", "binary_compressed.pcd", "new.las", "old.laz", "copc.laz"),
        *("scene.glb", "table.npy", "packed.npz"),
    ],
)
def test_other_formats_cut_anywhere_are_refused(name):
    data = files()[name]
    causes = {refusal(data[:size], name=name).cause for size in range(100, len(data))}
    assert "truncated" in causes and causes <= {"truncated", "bad_row"}


@pytest.mark.parametrize("rounds", [150, pytest.param(10_000, marks=pytest.mark.long)])
def test_fuzz_with_bounds_checks(rounds):
    done = subprocess.run(
        [sys.executable, "-m", "tests.geometry.fuzz", str(rounds)],
        cwd=ROOT,
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.count("refused")) == (0, len(files())), done


def test_sizes_that_lazrs_would_allocate():
    data = make_las(compressed=True)
    start = struct.unpack_from("<I", data, 96)[0]
    chunk_count, layer_size = struct.unpack_from("<q", data, start)[0] + 4, start + 8 + 30 + 4
    for at in (chunk_count, layer_size):
        assert refusal(data[:at] + b"\xff" * 4 + data[at + 4 :]).cause == "bad_row"


@pytest.mark.parametrize("name", bombs())
def test_bombs_allocate_little(name):
    warm_up()
    with traced() as memory:
        error = refusal(bombs()[name], name=name)
    assert error.cause == "too_large" and memory.peak < (400 if name.endswith(".gz") else 20) << 20
