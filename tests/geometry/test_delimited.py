"""Delimited text as scanners, survey programs and spreadsheets save it."""

import numpy as np
import pytest

from pointserve.geometry import InputError, Limits, read
from tests.allocations import traced
from tests.geometry import refusal

POINTS = [[1.5, -2.25, 3], [1004.125, 5.5, -0.5], [7, 8.75, 9.25]]
ROWS = "1.5,-2.25,3\n1004.125,5.5,-0.5\n7,8.75,9.25\n"
SPACED = ROWS.replace(",", " ")
GERMAN = ROWS.replace(",", ";").replace(".", ",")


def each_line(text, pattern):
    return "".join(pattern.format(*line.split(",")) + "\n" for line in text.splitlines())


SAVED = {
    "commas": ROWS,
    "spaces": SPACED,
    "tabs": ROWS.replace(",", "\t"),
    "aligned tabs": "1.5\t\t-2.25\t3\n1004.125\t5.5\t\t-0.5\n7\t\t8.75\t\t9.25",
    "bars": ROWS.replace(",", " | "),
    "decimal commas": GERMAN,
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "decimal commas in quotes": each_line(ROWS, '"{}","{}","{}"').replace(".", ","),
    "thousands": ROWS.replace("1004.125", '"1,004.125"'),
    "German thousands": GERMAN.replace("1004", "1.004"),
    "French thousands": GERMAN.replace("1004", "1\u202f004"),
    "Swiss thousands": ROWS.replace("1004", "1'004"),
    "typeset minus": ROWS.replace("-", "\u2212"),
    "header": "X,Y,Z\n" + ROWS,
    "other order": "z,X,y\n" + each_line(ROWS, "{2},{0},{1}"),
    "surveyor": "Point,Northing,Easting,Elev,Code\n" + each_line(ROWS, "7,{1},{0},{2},old oak"),
    "units in spaced header": "X [m] Y [m] Z [m]\n" + SPACED,
    "units below header": "x,y,z\nm,m,m\n" + ROWS,
    "header in a comment": "# y x z\n" + each_line(ROWS, "{1} {0} {2}"),
    "header with another separator": "y,x,z\n" + each_line(ROWS, "{1} {0} {2}"),
    "CloudCompare": "//X Y Z Scalar field\n3\n" + each_line(ROWS, "{} {} {} 4"),
    "ParaView": '"Points:1","Points:0","Points:2"\n' + each_line(ROWS, "{1},{0},{2}"),
    "pandas index": ",x,y,z\n" + each_line(ROWS, "0,{},{},{}"),
    "pandas without names": "0,1,2\n" + ROWS,
    "title": "Survey of 2024, north wing\nsep=,\n\n" + ROWS,
    "padded title": "Site 4;;\n;;\nx;y;z\n" + GERMAN + ";;\n;;",
    "long preamble": "Remark about the scan\n" * 200 + ROWS,
    "empty column": each_line("x,y,z\n" + ROWS, ",{},{},{},"),
    "empty column, no header": each_line(ROWS, ",{},{},{},"),
    "names first": each_line(ROWS, "P7,{},{},{}"),
    "lines as cells": each_line(SPACED, '"{}"'),
    "lines as cells, padded": each_line(SPACED, "{},"),
    "comments": "# a\n" + SPACED.replace("\n", " # 1 2 3\n// 4 5 6\n#####\n"),
    "joined files": "x,y,z\n" + ROWS.replace("\n", "\nx,y,z\n", 1),
    "count with a remark": "x,y,z,note\n3,,,points\n" + each_line(ROWS, "{},{},{},ok"),
    "count with a remark, no header": "3,,,(scan 1)\n" + each_line(ROWS, "{},{},{},7"),
    "count with decimals": "X;Y;Z\n3,000;;\n" + GERMAN,
    "count and lines as cells": '"3"\n' + each_line(SPACED, '"{}"'),
    "year as a title": "2024 north wing\n" + SPACED,
    "R without names": '"V1","V2","V3"\n' + ROWS,
    "rostopic": "%time,field.pose.position.x,field.pose.position.y,field.pose.position.z\n"
    + each_line(ROWS, "5,{},{},{}"),
    "German surveyor": "Nr.;Hochwert;Rechtswert;Höhe\n" + each_line(ROWS, "7;{1};{0};{2}"),
    "two scans": "1\n" + SPACED.replace("\n", "\n2\n", 1),
    "lines in a cell": "x,y,z,remark\n" + each_line(ROWS, '{},{},{},"a\n1,2,3"'),
}


@pytest.mark.parametrize("how", SAVED)
def test_saved(how):
    for encoding, end in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")):
        assert read(SAVED[how].replace("\n", end).encode(encoding)).points.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "cause", "words"),
    [
        ("1.5,2x,3\n" + ROWS, "bad_row", "line 1:"),
        ("1.5 2.5\n" + SPACED, "bad_row", "line 1:"),
        ("x,y,z\n#DIV/0!,2,3\n" + ROWS, "bad_row", "line 2:"),
        ("x,y,z\n####,2,3\n" + ROWS, "bad_row", "line 2:"),
        (ROWS + "abc,2,3\n" + ROWS, "bad_row", "line 4:"),
        (ROWS + "1,2\n" + ROWS, "bad_row", "line 4:"),
        (ROWS + "1,2,3,4\n" + ROWS, "bad_row", "line 4:"),
        (ROWS + '1,"2,3\n', "bad_row", "line 4:"),
        (ROWS + "1,2", "truncated", "line 4:"),
        (ROWS + "1,2,", "truncated", "line 4:"),
        ("4\n" + SPACED, "truncated", "announces 4 rows and has 3"),
        ("2\n" + SPACED, "bad_row", "announces 2 rows and has 3"),
        ("id,x,y,z\n" + each_line(ROWS, "1,{},{},{}") + "Total,1,2,3\n", "bad_row", "totals"),
        ("1,234\t2,345\t3,456\n" * 3, "bad_row", "decimals or thousands"),
        ("1,5,2,05,3,5\n" * 3, "bad_row", "decimal marks too"),
        ("1,5, 2,5, 3,5\n" * 3, "bad_row", "decimal marks too"),
        ("x,y,z\n" + "1,5,2,5,3,5\n" * 3, "bad_row", "headings do not match"),
        ("Point ID X Y Z\n" + each_line(ROWS, "1 {} {} {}"), "bad_row", "headings do not match"),
        ("1,1.5,2.5,3.5\n2,4.5,5.5,6.5\n", "no_xyz", "id,x,y,z"),
        ("x y z\n1 1.5 2.5 3.5\n2 4.5 5.5 6.5\n", "no_xyz", "point numbers"),
        ("x,y,intensity\n" + ROWS, "no_xyz", "line 1:"),
        ("time,heat,pressure\n" + ROWS, "no_xyz", "line 1:"),
        ("Time (s),a.b,c,d\n" + each_line(ROWS, "0.5,{},{},{}"), "no_xyz", "line 1:"),
        ("# t,a,b,c\n" + each_line(ROWS, "0.5,{},{},{}"), "no_xyz", "line 1:"),
        ("x,y,z,note\n9,,,points\n" + each_line(ROWS, "{},{},{},ok"), "truncated", "line 2:"),
        ("1,2\n3,4\n", "no_xyz", "line 2:"),
        ("x,y,z\n", "no_points", "no rows"),
        ("Dear reader\n", "not_this_format", "line 1:"),
    ],
)
def test_refused(text, cause, words):
    error = refusal(text.encode(), "csv")
    assert (error.cause, words in str(error)) == (cause, True), error


def test_missing_values_keep_their_rows():
    shape = read(b"x,y,z,heat\n1,,3,\n#N/A,2,3,NA\n1,2,3,0.5\n4,5,6,1\n")
    assert np.isnan(shape.points).any(axis=1).tolist() == [True, True, False, False]
    np.testing.assert_array_equal(shape.fields["heat"], [np.nan, np.nan, 0.5, 1])


def test_other_columns_are_kept():
    rows = "1,2,3,7,12,0.5\n" * 100 + '4,5,6,8,"12a ""é""",0.25\n'
    fields = read(f"x,y,z,Intensity,Code,GPS time\n{rows}".encode()).fields
    assert {name: field[[0, -1]].tolist() for name, field in fields.items()} == {
        "intensity": [7, 8],
        "Code": ["12", '12a "é"'],
        "GPS time": [0.5, 0.25],
    }
    assert fields["intensity"].dtype.kind == "i"


@pytest.mark.parametrize("row", ['0.5,1,2,"2,914"', "0,5;1;2;2.914", "0,5;1;2;2\u00a0914"])
def test_thousands_in_whole_numbers(row):
    shape = read(f"x;y;z;intensity\n{row}\n{row}\n".encode())
    assert (shape.points[0, 0], shape.fields["intensity"].tolist()) == (0.5, [2914] * 2)


def test_nanoseconds_keep_every_digit():
    times = [1700000000123456789, 1700000000123456791]
    shape = read(("t,x,y,z\n" + "".join(f"{time},1,2,3\n" for time in times)).encode())
    assert shape.fields["t"].tolist() == times


def test_thousands_that_first_come_late():
    shape = read((ROWS * 50 + '"12,345.5",1,234.5\n').encode())
    assert shape.points[-1].tolist() == [12345.5, 1, 234.5]


@pytest.mark.parametrize(
    ("first", "cell", "expected"),
    [
        ("1'000.5", "-12'345'678", "-12345678"),
        ("1'000.5", "a1'234b", "a1234b"),
        ("1'000.5", "1234'567", "1234'567"),
        ("1'000.5", "1'234'5678", "1'234'5678"),
        ("1'000.5", "0.5'000", "0.5'000"),
        ("1'000.5", "1'23", "1'23"),
        ('"1,000.5"', '"-1,234,567"', "-1234567"),
        ('"1,000.5"', '"a 1,234"', "a 1,234"),
    ],
)
def test_only_marks_between_thousands_are_dropped(first, cell, expected):
    rows = f"{first},2,3,oak\n" * 40
    assert read(f"x,y,z,code\n{rows}1,2,3,{cell}".encode()).fields["code"][-1] == expected


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("x,y,z\n", '"1,534.25","-2,000.5",3\n'),
        ("x;y;z\r\n", "1\u202f534,25;\u22122\u202f000,5;3\r\n"),
        ("\ufeffx,y,z\n", "1534.25,-2000.5,3\n"),
        ("", "1534.25 -2000.5 3,,\n"),
        ("", '"1534.25 -2000.5 3"\n'),
    ],
)
def test_tidying_takes_memory_in_proportion(header, row):
    data = ((header + row * 100) * 2000).encode()
    read(data)  # compiles
    with traced() as memory:
        points = read(data).points
    np.testing.assert_array_equal(points, np.tile([1534.25, -2000.5, 3], (200_000, 1)))
    assert memory.peak < points.nbytes + 3 * len(data)


def test_text_cells_of_any_kind():
    kinds = ["oak", "", "Gebäude", 'a "b"', '\n"\n', '"', "a,b\0", "\ufffd"]
    cells = np.random.default_rng(0).choice(np.array(kinds, object), 60_000).tolist()
    cells[100:110] = ["é" * 32_767] * 10
    rows = "".join('1,2,3,"{}"\n'.format(cell.replace('"', '""')) for cell in ["a"] * 40 + cells)
    data = f"x,y,z,code\n{rows}".encode().replace("\ufffd".encode(), b"\xe4")  # not UTF-8
    assert read(data).fields["code"][40:].tolist() == cells


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        *((cell, int) for cell in ["0", "-5", "0" * 25, str(2**63 - 1)]),
        *((cell, str) for cell in ["", "1.5", str(2**63), str(2**64 + 1)]),
    ],
)
def test_long_numbers_are_integers_only_if_all_are(last, kind):
    cells = ["1700000000123456789"] * 40 + [last]
    shape = read(("x,y,z,t\n" + "".join(f"1,2,3,{cell}\n" for cell in cells)).encode())
    assert shape.fields["t"].tolist() == [kind(cell) for cell in cells]


RANDOM = np.random.default_rng(0)
BYTES = RANDOM.integers(0, 256, (200, 3))
NORMALS = RANDOM.normal(size=(200, 3))
NORMALS = (NORMALS / np.linalg.norm(NORMALS, axis=1, keepdims=True)).round(4)
EXTRAS = {
    "rgb": BYTES,
    "rgb16": BYTES * 257,
    "rgb1": BYTES / 255,
    "normal": NORMALS,
    "intensity": RANDOM.integers(-2048, 2048, (200, 1)),
    "intensity8": RANDOM.integers(0, 256, (200, 1)),
    "label": RANDOM.integers(0, 13, (200, 1)),
    "alpha": np.full((200, 1), 255),
    "returns": RANDOM.integers(1, 4, (200, 3)),
}


@pytest.mark.parametrize(
    "extras",
    [
        "rgb",
        "rgb16",
        "rgb1",
        "normal",
        "intensity",
        "intensity rgb",
        "intensity8 rgb",
        "rgb label",
        "rgb alpha",
        "normal label",
        "rgb normal",
        "normal rgb",
        "intensity rgb normal",
        "intensity returns",
    ],
)
def test_conventions(extras):
    table = np.hstack([RANDOM.normal(size=(200, 3)), *(EXTRAS[name] for name in extras.split())])
    shape = read("\n".join(" ".join(map(str, row)) for row in table.tolist()).encode())
    assert (shape.colors is not None, shape.normals is not None) == (
        "rgb" in extras,
        "normal" in extras,
    )
    if "rgb" in extras:
        np.testing.assert_allclose(shape.colors * 255, BYTES, atol=1e-3)
    if "normal" in extras:
        np.testing.assert_array_equal(shape.normals, NORMALS)
    assert ("intensity" in shape.fields) == ("intensity" in extras)
    assert "no names" in shape.notes[0]


@pytest.mark.parametrize("columns", ["id,y,x,z,_", "ID Y X Z _", ["id", "y", "x", "z", "_"]])
@pytest.mark.parametrize("header", ["", "a,b,c,d,e\n", "n,x,y,z,w\n"])
def test_columns_option(columns, header):
    shape = read((header + each_line(ROWS, "4,{1},{0},{2},5")).encode(), columns=columns)
    assert (shape.points.tolist(), len(shape.fields), shape.notes) == (POINTS, 1, ())


@pytest.mark.parametrize("columns", ["x,y", "a,b,c", 2, "x,y,z,intensity"])
def test_bad_columns_option(columns):
    with pytest.raises(InputError, match="columns") as caught:
        read(ROWS.encode(), columns=columns)
    assert caught.value.cause == "bad_parameter"


def test_headings_that_state_units():
    assert read(f"X (mm),Y (mm),Z (ft)\n{ROWS}".encode()).units == (0.001, 0.3048)
    degrees = read(f"lat,lon,alt\n{ROWS}".encode())
    assert (degrees.in_degrees, degrees.points[0].tolist()) == (True, [-2.25, 1.5, 3])


def test_limit_is_exact():
    assert len(read(f"x,y,z\n{ROWS}# end".encode(), limits=Limits(max_points=3)).points) == 3
    assert refusal(ROWS.encode(), limits=Limits(max_points=2)).cause == "too_large"


@pytest.mark.parametrize("seed", range(20))
def test_write_then_read(seed):
    random = np.random.default_rng(seed)
    table = random.normal(size=(random.integers(1, 300), 5)) * 10.0 ** random.integers(-3, 7)
    names = random.permutation(["x", "Y", "z", "heat", "range"]).tolist()
    separator = random.choice([",", ";", "\t", " ", ", "])
    text = "\n".join(separator.join(map(str, row)) for row in [names, *table.tolist()])
    shape = read((text.replace(".", ",") if separator == ";" else text).encode())
    np.testing.assert_array_equal(shape.points, table[:, [names.index(n) for n in "xYz"]])
    np.testing.assert_array_equal(shape.fields["heat"], table[:, names.index("heat")])
