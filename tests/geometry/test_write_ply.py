import json

import numpy as np
import pytest

from pointserve.geometry.errors import InputError
from pointserve.geometry.formats import read, write_ply
from pointserve.geometry.shape import Shape
from tests.geometry import (
    CASES,
    ENCODINGS,
    PALETTE,
    assert_same_geometry,
    make_ply,
    random_mesh,
    some_labels,
)

GREY = [128, 128, 128]


def answers(count):
    labels = some_labels(Shape(np.zeros((count, 3))))
    return labels.ids, labels.confidence


def labelled(shape, on="points", recolor=False, **changes):
    return write_ply(shape, some_labels(shape, on, **changes), recolor=recolor)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("on", "element"), [("points", "vertex"), ("faces", "face")])
@pytest.mark.parametrize("seed", range(6))
def test_output_is_the_same_file_with_more_properties(encoding, on, element, seed):
    elements = random_mesh(seed)
    shape = read(make_ply(encoding, elements))
    labels, _ = answers(len(shape.points) if on == "points" else shape.face_count)
    confidence = np.full(len(labels), 0.25)
    written = labelled(shape, on, confidence=confidence)

    colors = np.array([*PALETTE, GREY])[labels].T
    elements[element] |= zip(["uint8 red", "uint8 green", "uint8 blue"], colors, strict=True)
    elements[element] |= {"int32 label": labels, "float32 confidence": confidence}
    names = f'test\ncomment class {element}.label 0 "seat"\ncomment class {element}.label 1 "leg"'
    expected = make_ply(encoding, elements).replace(b"test", names.encode(), 1)
    for sized, plain in (
        ("uint8 red", "uchar red"),
        ("uint8 green", "uchar green"),
        ("uint8 blue", "uchar blue"),
        ("int32 label", "int label"),
        ("float32 confidence", "float confidence"),
    ):
        expected = expected.replace(sized.encode(), plain.encode())
    assert written == expected.replace(b" 0.25\n", b" 0.250000000\n")


@pytest.mark.parametrize(
    "name",
    [
        "blank_lines.ply",
        "camera_element.ply",
        "crlf_header_binary.ply",
        "utm_ascii_float.ply",
        "line_continuation.obj",
    ],
)
def test_round_trip(name):
    shape = read(CASES / name)
    labels, confidence = answers(len(shape.points))
    confidence[0] = np.nan
    back = read(labelled(shape, confidence=confidence))
    assert_same_geometry(back, shape)
    np.testing.assert_array_equal(back.fields["label"], labels)
    np.testing.assert_array_equal(back.fields["confidence"], confidence, strict=True)
    np.testing.assert_allclose(back.colors[:3] * 255, [GREY, *PALETTE], atol=1e-4)


def test_own_colors_stay_unless_recolored_and_even_then_are_kept():
    shape = read(CASES / "upper_case_names.PLY")
    np.testing.assert_array_equal(read(labelled(shape)).colors, shape.colors)
    back = read(labelled(shape, recolor=True))
    fields = {name.lower(): field for name, field in back.fields.items()}
    np.testing.assert_array_equal(back.colors[1], [1, 0, 0])
    np.testing.assert_array_equal(fields["original_red"], np.rint(shape.colors[:, 0] * 255))


def test_earlier_labels_are_kept_with_their_class_names():
    shape = Shape(np.zeros((3, 3)), fields={"label": np.array([7, 8, 9])})
    once = read(labelled(shape, class_names=["old", "older"], ids=np.ones(3, int)))
    twice = labelled(once)
    fields = {name: field.tolist() for name, field in read(twice).fields.items()}
    assert fields["original_label"] == [7, 8, 9]
    assert fields["original_original_label"] == [1, 1, 1]
    assert fields["label"] == [-1, 0, 1]
    assert fields["original_confidence"] == fields["confidence"]
    assert b'vertex.original_original_label 0 "old"\n' in twice
    assert b'vertex.label 0 "seat"\n' in twice


@pytest.mark.parametrize(
    "name", ["a\nend_header\n", "x\relement face 9", "Stuhl/Rückenlehne", '"\\', ""]
)
def test_class_names_cannot_break_the_header(name):
    written = labelled(Shape(np.zeros((3, 3))), class_names=[name, "leg"])
    header = written[: written.index(b"end_header")].decode("ascii")
    assert json.loads(header.splitlines()[2].split(" ", 4)[4]) == name
    assert header.count("element") == 1
    assert len(read(written).points) == 3


@pytest.mark.parametrize(
    ("value", "kind"), [(0.5, b"float"), (np.nan, b"float"), (0.1, b"double"), (1e300, b"double")]
)
def test_coordinates_are_doubles_only_where_they_must_be(value, kind):
    shape = Shape(np.full((2, 3), value))
    written = labelled(shape)
    assert b"property " + kind + b" x\n" in written
    assert_same_geometry(read(written), shape)


@pytest.mark.parametrize(
    ("corners", "value", "encoding"),
    [(3, 1, b"binary"), (300, 1, b"ascii"), (300, np.inf, b"binary")],
)
def test_shape_made_in_memory(corners, value, encoding):
    random = np.random.default_rng(0)
    shape = Shape(
        points=random.random((corners, 3)),
        colors=random.integers(0, 256, (corners, 3)).astype(np.float32) / 255,
        normals=random.random((corners, 3), np.float32),
        fields={
            "gps time": np.full(corners, 2**40),
            "seen": np.ones(corners, bool),
            "uv": np.tile(np.float32([1, 2]), (corners, 1)),
            "x": np.full(corners, 3, ">u2"),
        },
        face_vertices=np.r_[np.arange(corners), 2, 1, 0],
        face_offsets=np.array([0, corners, corners + 3]),
        face_fields={"part": np.array([4, 5]), "area": np.array([0.1, value])},
    )
    written = labelled(shape, "faces")
    assert written.startswith(b"ply\nformat " + encoding)
    back = read(written)
    assert back.face_fields["area"].tolist() == [0.1, value]
    assert_same_geometry(back, shape)
    np.testing.assert_array_equal(back.colors, shape.colors)
    first = {name: field[0] for name, field in back.fields.items()}
    assert first == {"gps_time": 2**40, "seen": 1, "uv_0": 1, "uv_1": 2, "original_x": 3}
    assert back.face_fields["part"].tolist() == [4, 5]
    assert back.face_fields["label"].tolist() == [-1, 0]


def test_labels_must_fit():
    cloud = Shape(np.zeros((3, 3)))
    with pytest.raises(InputError, match="no faces"):
        labelled(cloud, "faces")
    with pytest.raises(ValueError, match="3 points"):
        labelled(cloud, ids=np.zeros(2, int))
    with pytest.raises(ValueError, match="2 classes"):
        labelled(cloud, ids=np.arange(3))
