"""NPY, NPZ and bare floats, and the NPZ writer."""

import io

import numpy as np
import pytest

from pointserve.geometry import InputError, read
from pointserve.geometry.formats import npz_writer, write_npz
from tests.allocations import traced
from tests.geometry import (
    CASES,
    assert_same_geometry,
    make_ply,
    polygons,
    random_mesh,
    refusal,
    some_labels,
)
from tests.geometry.makers import make_npy, make_npz

TABLE = np.random.default_rng(0).normal(size=(100, 5)).astype(np.float32)
POINTS = TABLE[:, :3]


@pytest.mark.parametrize(
    "array",
    [POINTS, np.asfortranarray(POINTS), POINTS.astype(">f8"), POINTS[None], POINTS.T, TABLE],
)
def test_layouts(array):
    for data in (make_npy(array), make_npz(anything=array)):
        np.testing.assert_array_equal(read(data).points, POINTS)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (POINTS[:, :2], "no_xyz"),
        (POINTS[:, 0], "no_xyz"),
        (np.stack([POINTS, POINTS]), "no_xyz"),
        (POINTS.astype(str), "no_xyz"),
        (np.zeros(3, [("a", "f4")]), "no_xyz"),
        (POINTS[:0], "no_points"),
        (np.array({"points": POINTS}), "not_this_format"),
    ],
)
def test_refused(array, cause):
    assert refusal(make_npy(array)).cause == refusal(make_npz(points=array)).cause == cause


def test_npz_by_name():
    colors, labels = np.full((100, 3), 51, np.uint8), np.arange(100)
    data = make_npz(
        Coord=POINTS, color=colors, normal=-POINTS, segment=labels, pose=np.eye(4), meta={}
    )
    shape = read(data)
    np.testing.assert_array_equal(shape.normals, -POINTS)
    np.testing.assert_allclose(shape.colors, 0.2)
    assert (list(shape.fields), "meta" in shape.notes[0]) == (["segment"], True)
    apart = read(make_npz(z=POINTS[:, 2], x=POINTS[:, 0], y=POINTS[:, 1], faces=[[0, 1, 2]]))
    np.testing.assert_array_equal(apart.points, POINTS)
    assert polygons(apart) == [[0, 1, 2]]
    assert refusal(make_npz(points=POINTS, faces=[[0, 1, 100]])).cause == "bad_index"


@pytest.mark.parametrize(
    ("columns", "fields"),
    [(5, ["intensity", "ring"]), ("5", ["intensity", "ring"]), ("x,y,z,_,time", ["time"])],
)
def test_bare_floats(columns, fields):
    for hints in ({}, {"name": "sweep.pcd.bin"}, {"format": "bin"}):
        shape = read(TABLE.tobytes(), columns=columns, **hints)
        np.testing.assert_array_equal(shape.points, POINTS)
        assert list(shape.fields) == fields


def test_bare_floats_need_the_right_columns():
    assert refusal(TABLE.tobytes(), "bin").cause == "bad_parameter"
    assert refusal(TABLE.tobytes(), "bin", columns=3).cause == "truncated"


def test_bare_floats_that_start_like_another_format():
    for start in (b"<", b"{", b"\x1f\x8b", b"\xff\xfe", b"v 1", b"#", b"\0\0", b"1 2 3\n"):
        data = start + TABLE.tobytes()[len(start) :]
        np.testing.assert_array_equal(read(data, "bin", columns=5).points[1:], POINTS[1:])


def loaded(data):
    return dict(np.load(io.BytesIO(data), allow_pickle=False))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("on", ["points", "faces"])
def test_write_then_read(seed, on):
    shape = read(make_ply("binary_big_endian", random_mesh(seed)))
    labels = some_labels(shape, on)
    written = write_npz(shape, labels)
    back = read(written)
    assert_same_geometry(back, shape)
    added = {"label": labels.ids, "confidence": labels.confidence}
    np.testing.assert_equal(back.fields, shape.fields | (added if on == "points" else {}))
    np.testing.assert_equal(back.face_fields, shape.face_fields | (added if on == "faces" else {}))
    assert loaded(written)["classes"].tolist() == ["seat", "leg"]


def test_npz_keeps_its_own_arrays():
    own = {"xyz": POINTS, "pose": np.eye(4), "label": np.arange(100), "original_label": np.ones(1)}
    shape = read(make_npz(**own))
    arrays = loaded(write_npz(shape, some_labels(shape)))
    own["original_original_label"] = own.pop("label")
    np.testing.assert_equal({name: arrays[name] for name in own}, own)


def test_text_columns_and_their_names():
    shape = read(b"x,y,z,../code,points\n1,2,3,oak,7\n")
    arrays = loaded(write_npz(shape, some_labels(shape)))
    assert (arrays[".._code"].tolist(), arrays["original_points"].tolist()) == (["oak"], [7])


@pytest.mark.parametrize("source", ["csv", "npz"])
def test_one_long_cell_does_not_swell_the_file(source):
    notes = ["ok", "é"] * 25_000 + ["x" * 500]
    text = ("x,y,z,note\n" + "".join(f"1.5,2.5,3.5,{note}\n" for note in notes)).encode()
    shape = read(text)
    labels = some_labels(shape)
    if source == "npz":
        shape = read(write_npz(shape, labels))
    with traced() as memory:
        written = write_npz(shape, labels)
    assert len(written) < 4 * len(text)
    assert memory.peak < 10 * len(text)  # the padded column is over 100 times the text
    np.testing.assert_array_equal(loaded(written)["note"], np.array(notes), strict=True)


def test_padding_is_limited_over_all_columns(monkeypatch):
    monkeypatch.setattr(npz_writer, "_MAX_TEXT_BYTES", 60_000)  # each column takes 40,000
    text = b"x,y,z,one,two\n" + b"1,2,3,a,b\n" * 99 + b"1,2,3,%b,%b\n" % (b"a" * 100, b"b" * 100)
    shape = read(text, columns="x,y,z,one,_")
    assert len(loaded(write_npz(shape, some_labels(shape)))["one"]) == 100
    with pytest.raises(InputError, match="'two' is too long"):
        write_npz(read(text), some_labels(shape))


def test_colors_come_back():
    shape = read(CASES / "colors_16bit.las")
    np.testing.assert_array_equal(read(write_npz(shape, some_labels(shape))).colors, shape.colors)
