"""Labelled data as users have it: layouts, label files, codes, and what is held out."""

import json

import laspy
import numpy as np
import pytest

from pointserve.geometry import InputError
from pointserve.geometry.rows import usable_rows
from pointserve.training.dataset import Reading
from pointserve.training.layout import find_dataset
from pointserve.training.recipe import plan
from pointserve.training.splits import split
from tests.training.made import class_folders, lollipops, write_cloud

POINTS = np.random.default_rng(0).random((5, 3))
CODES = [40, 11, 11, 0, 40]
PYRAMID = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nv 0 0 1\nf 1 2 5\nf 2 3 5\nf 3 4 5\nf 4 1 5\n"
SCANS = {"preprocessing": {"frame": "scene", "tile_size": 0}, "network": {"name": "ptv3"}}


def named_labels(root, **reading):
    """Where each file's labels are, and their classes' names."""
    dataset, found = find_dataset(root, Reading(**reading)), []
    names = np.array([*dataset.classes, None])
    dataset.read_each(lambda file: found.append((file.on, names[file.labels].tolist())))
    return found


def write_las(path, points, codes):
    las = laspy.LasData(laspy.LasHeader(point_format=6, version="1.4"))
    las.header.offsets = points.min(axis=0)
    las.xyz, las.classification = points, np.resize(codes, len(points))
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.seg", "40\n11\n11\n0\n40\n"),
        ("a.TXT", "\ufefflabel\r\n40\r\n11\r\n\r\n11\r\n0\r\n40"),
        ("a.txt", "40, 11, 11, 0, 40"),
        ("a.labels", "4.0e+01\n1.1e+01\n1.1e+01\n0.0e+00\n4.0e+01\n"),
        ("a.json", json.dumps(CODES)),
        ("a.json", json.dumps({"jaw": "upper", "instances": [1] * 5, "labels": CODES})),
        ("a.npy", np.array(CODES, np.uint8)),
        ("a.npy", np.array(CODES, np.float32)[:, None]),
    ],
)
def test_labels_beside_a_shape(name, content, tmp_path):
    (tmp_path / "a.obj").write_text(PYRAMID)
    if isinstance(content, str):
        (tmp_path / name).write_text(content, newline="")
    else:
        np.save(tmp_path / name, content)
    assert named_labels(tmp_path) == [("points", ["40", "11", "11", "0", "40"])]


def test_label_files_are_told_from_shapes_and_notes(tmp_path):
    np.savetxt(tmp_path / "a.txt", POINTS)
    np.save(tmp_path / "a.npy", CODES)
    np.save(tmp_path / "b.npy", POINTS)
    np.savetxt(tmp_path / "b.txt", CODES)
    (tmp_path / "b.json").write_text('{"scanner": "hand-held"}')
    examples = find_dataset(tmp_path).examples
    assert [(e.path.name, e.beside.name) for e in examples] == [
        ("a.txt", "a.npy"),
        ("b.npy", "b.txt"),
    ]


def test_count_tells_faces_from_points_or_is_refused(tmp_path):
    (tmp_path / "a.obj").write_text(PYRAMID)
    (tmp_path / "a.seg").write_text("1\n1\n2\n2\n")
    assert named_labels(tmp_path) == [("faces", ["1", "1", "2", "2"])]
    (tmp_path / "a.seg").write_text("1\n2\n" * 4)
    with pytest.raises(InputError, match=r"a\.obj: it has 5 points and 4 faces, and a\.seg has 8"):
        named_labels(tmp_path)

    (tmp_path / "a.obj").write_text(PYRAMID + "f 1 2 3 4\n")
    (tmp_path / "a.seg").write_text("1\n1\n2\n2\n1\n")
    with pytest.raises(InputError, match="--labels-on"):
        named_labels(tmp_path)
    assert named_labels(tmp_path, labels_on="faces")[0][0] == "faces"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\n2\n0.5\n1\n1", "0.5, which is not a whole number"),
        ("1\n2\nnan\n1\n1", "nan, which is not a whole number"),
        ("1\n2\nseat\n1\n1", "not a list of labels"),
        ("0 1\n1 1\n2 1\n3 2\n4 2", "one label a row"),
        ("", "has 0 labels"),
    ],
)
def test_bad_label_file_is_refused(content, message, tmp_path):
    write_cloud(tmp_path / "a.ply", POINTS)
    (tmp_path / "a.seg").write_text(content)
    with pytest.raises(InputError, match=message):
        named_labels(tmp_path)


def test_codes_are_merged_and_ignored(tmp_path):
    write_cloud(tmp_path / "site/a.ply", POINTS, kind=np.array([2, 3, 5, 9, -1]))
    listed = tmp_path / "classes.txt"
    listed.write_text("2 ground\n3,4 green\n5: green\n9 -\n")
    expected = [("points", ["ground", "green", "green", None, None])]
    assert named_labels(tmp_path, label_field="KIND") == expected
    with pytest.raises(InputError, match=r"name one of its fields \(kind\)"):
        named_labels(tmp_path)

    listed.write_text("2 ground\n3 green\n5 green\n")
    with pytest.raises(InputError, match="the label 9, which"):
        named_labels(tmp_path, label_field="kind")
    assert named_labels(tmp_path, label_field="kind", ignore=(9,)) == expected
    listed.write_text("2 ground\n2 green\n")
    with pytest.raises(InputError, match="the label 2 twice"):
        named_labels(tmp_path, label_field="kind")


def test_las_classes_need_no_list(tmp_path):
    write_las(tmp_path / "a.las", POINTS, [2, 6, 0, 7, 70])
    assert named_labels(tmp_path) == [("points", ["ground", "building", None, None, "70"])]


def test_folders_are_classes_or_groups_or_neither(tmp_path):
    for name in ("north", "south"):
        write_cloud(tmp_path / name / "a.ply", POINTS, label=np.array([0, 0, 1, 1, 1]))
    assert find_dataset(tmp_path).classes == ("north", "south")
    assert find_dataset(tmp_path, Reading(task="segmentation")).classes == ("0", "1")
    for name in ("north", "south"):
        (tmp_path / name / "classes.txt").write_text("wall\nroof\n")
    assert find_dataset(tmp_path).classes == ("wall", "roof")
    (tmp_path / "south/classes.txt").write_text("trunk\ncrown\n")
    assert find_dataset(tmp_path).classes[1:3] == ("north/roof", "south/trunk")


def test_unclear_layout_is_refused(tmp_path):
    class_folders(tmp_path, 0, count=1)
    write_cloud(tmp_path / "loose.ply", np.eye(3))
    with pytest.raises(InputError, match=r"loose\.ply lies in none"):
        find_dataset(tmp_path)


def test_validation_files_are_kept_apart_and_cover_each_class(tmp_path):
    training, validation = split(*plan(class_folders(tmp_path, 0, count=10), {"validation": 0.2}))
    assert len(training.examples) == 16 and not {*training.examples} & {*validation.examples}
    assert [e.path.parent.name for e in validation.examples] == ["ball", "ball", "rod", "rod"]


def test_files_are_held_out_by_name(tmp_path):
    lollipops(tmp_path, 0)
    validation = split(*plan(tmp_path, {"hold_out": ["1*"]}))[1]
    assert {e.path.stem for e in validation.examples} == {"1", "10", "11"}
    with pytest.raises(InputError, match="no file matches 'x"):
        split(*plan(tmp_path, {"hold_out": ["1*", "x*"]}))


def test_neighbouring_tiles_are_held_out_together(tmp_path):
    tile = np.random.default_rng(0).random((200, 3)) * [800, 800, 5]
    for site in range(4):
        for place in range(3):  # A chain: the first and the last are not near each other.
            corner = [5e5 + 1500 * place, 6e6 + 20_000 * site, 0]
            write_las(tmp_path / f"{place}-{site}.las", tile + corner, [2, 6])
    held = set()
    for seed in range(4):
        validation = split(*plan(tmp_path, {**SCANS, "validation": 0.25, "seed": seed}))[1]
        sites = [example.path.stem[-1] for example in validation.examples]
        assert len(sites) == 3 and len(set(sites)) == 1
        held |= set(sites)
    assert len(held) > 1


def test_lone_scan_gives_up_a_strip(tmp_path):
    write_las(tmp_path / "a.las", np.random.default_rng(0).random((1000, 3)) * [20, 90, 5], [2, 6])
    files = []
    for part in split(*plan(tmp_path, SCANS)):
        part.read_each(files.append)
    training, validation = (file.shape.points[usable_rows(file.shape), 1] for file in files)
    assert len(training) + len(validation) == 1000 and len(validation) == pytest.approx(100, abs=2)
    assert training.max() < validation.min()
    assert [np.count_nonzero(file.labels >= 0) for file in files] == [
        len(training),
        len(validation),
    ]
