"""Plain rows, parts in threads and bare clouds give what the ordinary parsers give."""

import os
import pickle
import threading

import numpy as np
import pytest

from pointserve.geometry import Limits, ReadError, read
from pointserve.geometry.formats import ply_bare, write_ply
from pointserve.geometry.formats.lines import counted_parts
from pointserve.geometry.formats.scan import as_array
from pointserve.geometry.formats.threads import in_threads
from tests.geometry import ENCODINGS, make_ply, polygons, refusal, some_labels

SPELLINGS = ["{:.0f}", "{:.3f}", "{:.6f}", "{:.8f}", "{:.9f}", "{!r}", "{:.18e}", "{:g}", "{:+.2f}"]
ODD = ["-0", "-0.0", "5.", ".5", "nan", "1e5", "9007199254740993", "-1234567.12345678", "1.#QNAN"]


def text_ply(rows, faces=(), end="\n"):
    head = ["ply", "format ascii 1.0", f"element vertex {len(rows)}"]
    head += [f"property double {name}" for name in "xyzabcd"[: len(rows[0].split())]]
    head += [f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header"]
    return end.join([*head, *rows, *faces, ""]).encode()


def spelled_rows(random, width):
    values = random.normal(size=(300, width)) * 10.0 ** random.integers(-4, 10, (300, width))
    rows = [[random.choice(SPELLINGS).format(value) for value in row] for row in values.tolist()]
    for row, word in zip(random.integers(40, 300, len(ODD)), ODD, strict=True):
        rows[row][random.integers(width)] = word
    return rows


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("seed", range(6))
def test_numbers_are_exact(in_parts, threads, seed):
    in_parts(threads)
    width, end = (3, 7)[seed % 2], ("\n", "\r\n", "\r")[seed % 3]
    rows = spelled_rows(np.random.default_rng(seed), width)
    expected = np.array([[float(w.replace("1.#QNAN", "nan")) for w in row] for row in rows])
    files = [text_ply([gap.join(row) + " " for row in rows], end=end) for gap in (" ", "  ")]
    files += [end.join("v " + " ".join(row[:3]) for row in rows).encode()]
    table = [list("xyzacde"[:width]), *rows]
    files += [end.join(map(gap.join, table)).encode() for gap in (",", ", ", "\t", " ")]
    for data in files:
        shape = read(data)
        found = np.column_stack([shape.points, *shape.fields.values()])
        np.testing.assert_array_equal(found, expected[:, : found.shape[1]])
        assert (np.signbit(shape.points) == np.signbit(expected[:, :3])).all()
    back = read(write_ply(shape := read(files[0]), labels := some_labels(shape)))
    np.testing.assert_array_equal(back.points, shape.points)
    np.testing.assert_array_equal(back.fields["label"], labels.ids)


def outcome(data):
    try:
        shape = read(data)
    except ReadError as error:
        return str(error)
    written = [
        write_ply(shape, some_labels(shape, on))
        for on in ("points", "faces")[: 1 + bool(shape.face_count)]
    ]
    return shape.points, {k: v.tolist() for k, v in shape.fields.items()}, polygons(shape), written


@pytest.mark.parametrize("place", [50, 150])
@pytest.mark.parametrize("change", ["{}", "\n \n{}", "# a b\n{} # c", " \t{}", "{} 1", "{}x", ""])
def test_ply_in_parts(in_parts, change, place):
    random = np.random.default_rng(0)
    lines = [" ".join(map(str, row)) for row in random.normal(size=(100, 3)).round(4)]
    faces = [random.integers(0, 100, size).tolist() for size in random.choice([3, 4, 12], 100)]
    lines += [" ".join(map(str, [len(face), *face])) for face in faces]
    lines[place] = change.format(lines[place])
    data = text_ply(lines[:100], lines[100:])
    in_parts(1)
    alone = outcome(data)
    assert isinstance(alone, str) if change in ("{} 1", "{}x", "") else alone[2] == faces
    for threads in (2, 7):
        in_parts(threads)
        np.testing.assert_equal(outcome(data), alone)


@pytest.mark.parametrize(
    "line",
    ["", ",,,", "// a", "#N/A,1,2,3", "1,2,3,oak", '1,2,3,"' + "4,5,6,7\n" * 90 + '"', "1,,", "9"],
)
def test_table_in_parts(in_parts, line):
    rows = [",".join(map(str, row)) for row in np.random.default_rng(0).random((99, 4)).round(4)]
    data = "\n".join(["x,y,z,heat", *rows[:60], line, *rows[60:]]).encode()
    in_parts(1)
    alone = outcome(data)
    for threads in (2, 7):
        in_parts(threads)
        np.testing.assert_equal(outcome(data), alone)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("last", [[0, 1, 2], [0, 1, 2, 3], [0, 1, 99]])
def test_rows_in_ranges(in_parts, tmp_path, encoding, last):
    vertex = {
        f"float32 {n}": np.arange(90) * i for i, n in enumerate(["x", "y", "z", "nx", "ny", "nz"])
    }
    vertex |= {f"uint8 {name}": range(90) for name in "rgb"}
    faces = {"list uint8 int32 vertex_indices": [*([i, i + 1, i + 2] for i in range(80)), last]}
    (path := tmp_path / "mesh.ply").write_bytes(
        make_ply(encoding, {"vertex": vertex, "face": faces})
    )
    in_parts(1)
    alone = outcome(path)
    in_parts(3)
    np.testing.assert_equal(outcome(path), alone)


@pytest.mark.parametrize("seed", range(10))
def test_rows_are_counted_exactly(seed):
    random = np.random.default_rng(seed)
    pieces = ["\n", "\r\n", " ", "\t", "#", "12", " " * 70, "x" * 63]
    text = "".join(random.choice(pieces, 400)).encode()
    lines = [line for line in map(bytes.strip, text.splitlines()) if line]
    rows = sum(not line.startswith(b"#") for line in lines)
    expected = rows, len(lines) - rows, len(text.split()), sum(map(len, text.splitlines()))
    counts = [part[3:] for part in counted_parts(as_array(text), 0, 1 + seed)]
    assert tuple(np.sum(counts, axis=0)) == expected


def test_confidence_in_text_reads_back_the_same():
    bits = np.random.default_rng(0).integers(0, 2**32, 5000, np.uint32).view(np.float32)
    edges = np.float32([0, 1, 2**-6, 0.1, 1e-3, 10, 1e10, np.inf, -np.inf, np.nan])
    near = [np.nextafter(edges, np.float32(side)) for side in (-9, 9)]
    values = np.concatenate([bits, edges, *near, np.random.default_rng(0).random(5000, "f4") ** 3])
    shape = read(text_ply(["0 0 0"] * len(values)))
    back = read(write_ply(shape, some_labels(shape, confidence=values)))
    np.testing.assert_array_equal(back.fields["confidence"], values)


@pytest.fixture
def bare(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 12_000)).astype("f4")
    values[:, 5] = np.nan, -np.inf, 1e-42
    head = text_ply(["0 0 0"]).partition(b"0 0 0")[0].replace(b"vertex 1\n", b"vertex 12000\n")
    head = head.replace(b"ascii", b"binary_little_endian").replace(b"double", b"float")
    (path := tmp_path / "bare.ply").write_bytes(head + values.T.tobytes())
    return path


@pytest.mark.parametrize("threads", [1, 3])
def test_bare_cloud_outlives_its_file(in_parts, bare, threads):
    in_parts(threads)
    shape, ordinary = read(bare), read(bare.read_bytes())
    assert isinstance(shape.source, ply_bare.BareCloud)
    bare.write_bytes(b"")
    np.testing.assert_array_equal(shape.points, ordinary.points, strict=True)
    labels = some_labels(shape)
    assert write_ply(pickle.loads(pickle.dumps(shape)), labels) == write_ply(ordinary, labels)


def test_bare_cloud_that_is_cut_or_too_large(bare):
    assert refusal(bare, limits=Limits(max_points=11_999)).cause == "too_large"
    size = bare.stat().st_size
    os.truncate(bare, size - 5)
    assert refusal(bare).cause == "truncated"
    with bare.open("rb") as file:  # cut after its size was taken
        assert ply_bare.read_bare_cloud(file.fileno(), size, Limits()) is None


def test_a_helpers_error_reaches_the_caller(in_parts):
    in_parts(2)
    both = threading.Barrier(2)

    def work(_):
        both.wait(60)
        if threading.current_thread() is not threading.main_thread():
            raise KeyError

    with pytest.raises(KeyError):
        in_threads(work, range(2))
