import numpy as np
import pytest

from pointserve.geometry import ReadError
from pointserve.geometry.formats import read
from tests.geometry import polygons, refusal

POINTS = b"v 0 0 0\nv 1 0 0\nv 0 1 0\n"
NORMALS = b"vn 1 0 0\nvn 0 1 0\nvn 0 0 1\n"


@pytest.mark.parametrize(
    "face",
    [
        b"1 2 3",
        b"1/9 2/9 3/9",
        b"1/1/1 2/1/1 3/1/1",
        b"1//1 2//1 3//1",
        b"1// 2// 3//",
        b"-3 -2/-1 +3",
        b"1 \\\r\n2 3 \\",
    ],
)
def test_corner_spellings(face):
    assert polygons(read(POINTS + b"f " + face + b"\n")) == [[0, 1, 2]]


def test_faces_may_come_first_and_be_degenerate():
    assert polygons(read(b"f 1 2 3\nf 1 2\n" + POINTS)) == [[0, 1, 2], [0, 1]]


def test_other_statements_are_skipped():
    others = b"vt 0 0\nvp 1\ng v f\nl 1 \\\n 2\ncurv2 1 2\nc_interp on\nmtllib C:\\maps\\\n# C:\\\n"
    shape = read(others + POINTS)
    assert (len(shape.points), shape.face_vertices) == (3, None)


@pytest.mark.parametrize(
    ("extra", "color", "fields"),
    [
        ("0.5", None, {"w": 0.5}),
        ("1 0.2 0", [1, 0.2, 0], {}),
        ("255 51 0", [1, 0.2, 0], {}),
        ("1 0.2 0 0.5", [1, 0.2, 0], {"alpha": 0.5}),
    ],
)
def test_numbers_after_the_position(extra, color, fields):
    shape = read(f"v 2 4 6 {extra}\n".encode())
    assert shape.points.tolist() == [[2, 4, 6]]
    assert {name: field[0] for name, field in shape.fields.items()} == fields
    np.testing.assert_array_equal(shape.colors, color and np.float32([color]))


@pytest.mark.parametrize("other", [b"v 1 1 1\n", b"v 1 1 1 2\n"])
def test_colors_on_only_some_vertices_do_not_count(other):
    shape = read(b"v 0 0 0 1 1 1\n" + other)
    assert (shape.colors, shape.fields) == (None, {})


@pytest.mark.parametrize(
    ("faces", "rows"),
    [
        (b"", [0, 1, 2]),
        (b"f 1 2 3", [0, 1, 2]),
        (b"f 1//3 2//1 3//-2", [2, 0, 1]),
        (b"f 1//1 2//1 3//1\nf 1//2 3//2 2//2", None),  # a vertex has two
        (b"f 1//1 2//2 3//4", None),
        (b"f 1//1 2//2 3//-4", None),
    ],
)
def test_normals_belong_to_vertices(faces, rows):
    np.testing.assert_array_equal(read(POINTS + NORMALS + faces).normals, rows and np.eye(3)[rows])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"v 1 2\n", "bad_row"),
        (b"v 1 2 3 4 5\n", "bad_row"),
        (b"v 1 2 3 4 5 6 7 8\n", "bad_row"),
        (b"v 1,5 2,5 3,5\n", "bad_row"),
        (b"v;1;2;3\n", "bad_row"),
        (b"v1 2 3\n", "bad_row"),
        (b"v\xc2\xa01 2 3\n", "bad_row"),
        (b"vn 1 2\n", "bad_row"),
        (b"f\n", "bad_row"),
        (b"f 1 2 x\n", "bad_row"),
        (b"f 1 2 3.5\n", "bad_row"),
        (b"f 0 1 2\n", "bad_index"),
        (b"f 1 2 4\n", "bad_index"),
        (b"f 1 2 -4\n", "bad_index"),
        (b"v 1 2", "truncated"),
        (b"f 1 2", "truncated"),
    ],
)
@pytest.mark.parametrize("end", [b"\n", b"\r", b"\r\n"])
def test_refusals_name_the_line(line, cause, end):
    error = refusal((POINTS.replace(b"v 1", b"v \\\n1") + line).replace(b"\n", end))
    assert (error.cause, str(error).partition(":")[0]) == (cause, "line 5")


def test_no_vertices():
    assert refusal(b"# empty scene\no Cube\n", "obj").cause == "no_points"


@pytest.mark.parametrize("remark", ["", "# a v and an f\n", "f 1 2 x\n", "f 1 2 999\n"])
@pytest.mark.parametrize("seed", range(4))
def test_parts_in_threads_agree_with_one(in_parts, remark, seed):
    random, lines = np.random.default_rng(seed), []
    for block in range(1, 30):
        lines += [f"v {x} {y} {z}\n" for x, y, z in random.normal(size=(4, 3))]
        normal = [block, 1, ""][seed % 3]
        lines += [f"g part{block}\nvt 0 1\nvn 0 0 {block}\n", "f -1 -2 -3\n"]
        lines += ["f " + " ".join(f"{4 * block - back}//{normal}" for back in range(4)) + "\n"]
    lines += ["f 1//2 2//2 3//2\n"] * (seed == 3)
    lines.insert(100, remark)

    def outcome(threads):
        in_parts(threads)
        try:
            shape = read("".join(lines).encode())
        except ReadError as error:
            return str(error)
        return shape.points, shape.normals, polygons(shape)

    for threads in (2, 7):
        np.testing.assert_equal(outcome(threads), outcome(1))
