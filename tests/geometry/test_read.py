"""Sources, the choice of format, limits and warm-up."""

import gzip
import json
import pickle
import sys

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

from pointserve.geometry.errors import InputError
from pointserve.geometry.formats import Limits, read, warm_up, write_ply
from pointserve.geometry.shape import Shape
from pointserve.geometry.triangles import triangulate
from tests.allocations import traced
from tests.geometry import (
    CASES,
    ENCODINGS,
    assert_same_geometry,
    make_ply,
    random_mesh,
    refusal,
    some_labels,
)

OBJ = b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"
XYZ = {"float32 x": [0, 1, 0], "float32 y": [0, 0, 1], "float32 z": [0, 0, 0]}


@pytest.mark.parametrize(
    "kind", [str, lambda p: p.read_bytes(), lambda p: memoryview(p.read_bytes())]
)
def test_sources(kind):
    path = CASES / "mixed_polygons_binary.ply"
    assert_same_geometry(read(kind(path)), read(path))


def test_shape_outlives_its_buffer_and_pickles():
    data = bytearray(make_ply("binary_little_endian", {"vertex": XYZ}))
    shape, original = read(data), bytes(data)
    data[:] = bytes(len(data))
    assert pickle.loads(pickle.dumps(shape)).source.data.tobytes() == original


def test_missing_path(tmp_path):
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "absent.ply")


def test_bytes_outrank_hints():
    assert read(OBJ, "ply", name="mesh.ply").face_count == 1
    assert len(read(make_ply("ascii", {"vertex": XYZ}), "OBJ").points) == 3


def test_format_outranks_name():
    late = b"# a long preamble\n" * 5000 + OBJ
    assert refusal(late).cause == "not_this_format"
    assert read(late, "obj", name="mesh.ply").face_count == 1
    assert read(gzip.compress(late), name="C:\\scans\\MESH.OBJ.GZ").face_count == 1
    assert refusal(late, "ply", name="mesh.obj").cause == "not_this_format"


def test_unknown_format():
    with pytest.raises(InputError, match="ply, obj") as caught:
        read(OBJ, "fbx")
    assert caught.value.cause == "bad_parameter"


@pytest.mark.parametrize("name", [None, "a.ply", "a.obj"])
@pytest.mark.parametrize("data", [b"", b" \r\n", b"\xef\xbb\xbf", b"\xff\xfe", gzip.compress(b"")])
def test_empty(data, name):
    assert refusal(data, name=name).cause == "no_points"


@pytest.mark.parametrize("name", [None, "a.ply", "a.obj"])
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"<!DOCTYPE html>\n<pre>\nv 1 2 3\n", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x89PNG\r\n", "image"),
        (b"ASTM-E57", "E57.*PLY, OBJ"),
        (b"hello there", "line 1|no known format"),
        (np.random.default_rng(0).bytes(500), "line|no known format"),
    ],
)
def test_foreign(data, words, name):
    with pytest.raises(InputError, match=words) as caught:
        read(data, name=name)
    assert caught.value.cause == "not_this_format"


def test_damaged_gzip():
    packed = gzip.compress(OBJ)
    assert {refusal(packed[:size]).cause for size in range(3, len(packed))} == {"truncated"}
    assert "damaged" in str(refusal(packed[:-8] + bytes(8)))


@pytest.mark.parametrize(
    "data",
    [
        OBJ,
        b"# v and f\n" + OBJ.replace(b"v", b" v"),
        *(make_ply(e, {"vertex": XYZ}) for e in ENCODINGS),
    ],
)
def test_limits_are_exact(data, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(data)
    for source in (data, path):
        assert len(read(source, limits=Limits(len(data), 3)).points) == 3
        assert refusal(source, limits=Limits(max_bytes=len(data) - 1)).cause == "too_large"
        assert refusal(source, limits=Limits(max_points=2)).cause == "too_large"
        assert refusal(source, limits=Limits(max_points=1)).cause == "too_large"


@pytest.mark.parametrize("faces", [[[0, 1, 2]] * 20, [[0, 1, 2] * 20]])
def test_faces_and_corners_are_bounded(faces):
    face = {"list uint8 uint8 vertex_indices": faces}
    files = [make_ply(encoding, {"vertex": XYZ, "face": face}) for encoding in ENCODINGS]
    files += [
        OBJ + "".join(f"{lead}f{' 1' * len(f)}\n" for f in faces).encode() for lead in ("", " ")
    ]
    assert {refusal(data, limits=Limits(max_points=3)).cause for data in files} == {"too_large"}


def refusal_and_memory(data, **options):
    warm_up()
    with traced() as memory:
        cause = refusal(data, **options).cause
    return cause, memory.peak


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("element", "count", "cause"),
    [
        ("vertex", 4 * 10**9, "too_large"),
        ("vertex", 5 * 10**7, "truncated"),
        ("face", 10**8, "truncated"),
        ("edge", 10**25, "truncated"),
    ],
)
def test_declared_counts_allocate_nothing(encoding, element, count, cause):
    rows = {"list uint8 int32 vertex_indices": [[0, 1, 2]] * 3}
    data = make_ply(encoding, {"vertex": XYZ} | ({} if element == "vertex" else {element: rows}))
    data = data.replace(f"{element} 3".encode(), f"{element} {count}".encode())
    found, memory = refusal_and_memory(data)
    assert (found, memory < 1 << 20) == (cause, True)


@pytest.mark.parametrize(("max_bytes", "most_memory"), [(1 << 20, 8 << 20), (4 << 30, 320 << 20)])
def test_gzip_bomb(max_bytes, most_memory):
    bomb = gzip.compress(bytes(1 << 22)) * 2048  # 8 GiB
    cause, memory = refusal_and_memory(bomb, limits=Limits(max_bytes=max(max_bytes, len(bomb))))
    assert (cause, memory < most_memory + 2 * len(bomb)) == ("too_large", True)


def test_nothing_compiles_after_warm_up(tmp_path):
    warm_up()
    kernels = [
        value
        for name, module in list(sys.modules.items())
        if name.startswith(("pointserve.geometry.formats.", "pointserve.geometry.triangles"))
        for value in vars(module).values()
        if isinstance(value, Dispatcher) and not value.targetoptions.get("no_cpython_wrapper")
    ]
    assert {len(kernel.signatures) for kernel in kernels} == {1}
    assert all(kernel.targetoptions["nogil"] for kernel in kernels)
    shapes = [read(make_ply(e, random_mesh(seed))) for e in ENCODINGS for seed in range(4)]
    cases = json.loads((CASES / "expected.json").read_text())
    shapes += [read(CASES / name) for name in cases if cases[name]["outcome"] == "read"]
    shapes += [pickle.loads(pickle.dumps(shape)) for shape in shapes]
    strided = np.ones((3, 4), np.float32).T
    shapes += [
        Shape(strided, face_vertices=np.arange(4, dtype="i4"), face_offsets=np.array([0, 4]))
    ]
    for shape in shapes:
        triangulate(shape)
        for on in ("points", "faces")[: 1 + bool(shape.face_count)]:
            count = len(shape.points) if on == "points" else shape.face_count
            odd = {
                "ids": np.broadcast_to(np.int8(0), count),
                "confidence": np.broadcast_to(1.0, count),
            }
            write_ply(shape, some_labels(shape, on, **odd))
    assert {len(kernel.signatures) for kernel in kernels} == {1}
