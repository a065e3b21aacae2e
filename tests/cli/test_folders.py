"""`predict` on folders, and `inspect`."""

import json
import os

import numpy as np
import pytest

from pointserve.cli.finished import RECORD_FILE
from pointserve.geometry import read
from pointserve.models import Model, catalog
from tests.cli.test_commands import VASE
from tests.geometry import CASES
from tests.geometry.makers import make_las
from tests.server.harness import CUBE, cloud_ply


@pytest.fixture
def scans(tmp_path):
    folder = tmp_path / "scans"
    (folder / "north").mkdir(parents=True)
    (folder / "north" / "tile.copc.laz").write_bytes(make_las(count=600, compressed=True))
    (folder / "north" / "loop").symlink_to(folder)
    (folder / "part.obj").write_bytes(CUBE)
    (folder / "part.ply").write_bytes(cloud_ply(300))
    (folder / "README.txt").write_text("Scanned on 3 March\n")
    np.savetxt(folder / "probe.csv.gz", np.random.default_rng(0).normal(size=(300, 3)))
    return folder


@pytest.fixture
def predict(pointserve, model):
    return lambda *words: pointserve("predict", "--model", model, *words)


def written(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != RECORD_FILE)
    return {path.relative_to(folder).as_posix(): path.stat().st_ino for path in files}


def test_each_file_gets_a_name_and_format_of_its_own(predict, scans, tmp_path):
    status, _, errors = predict(scans, "--output", tmp_path / "out")
    names = {"north/tile.laz", "part.obj.ply", "part.ply", "probe.ply"}
    assert (status, set(written(tmp_path / "out"))) == (0, names)
    assert "README.txt: passed over" in errors and "4 labelled" in errors
    assert all("label" in read(tmp_path / "out" / name).fields for name in names)
    predict(scans / "north", "--output", tmp_path / "arrays", "--output-format", "npz")
    assert "tile.npz" in written(tmp_path / "arrays")


def test_second_run_does_only_what_changed(predict, scans, tmp_path):
    out = tmp_path / "out"
    predict(scans, "--output", out)
    first = written(out)
    assert "4 already done" in predict(scans, "--output", out)[2]
    assert len(predict(scans, "--output", out, "--json")[1].splitlines()) == 4
    assert written(out) == first

    (scans / "part.ply").write_bytes(cloud_ply(301))
    (out / "probe.ply").unlink()
    with (out / RECORD_FILE).open("a") as record:
        record.write('\n["cut sho')
    assert "2 labelled" in predict(scans, "--output", out)[2]
    assert len(read(out / "part.ply").points) == 301
    assert "4 already done" in predict(scans, "--output", out)[2]
    assert "4 labelled" in predict(scans, "--output", out, "--force")[2]
    assert "4 labelled" in predict(scans, "--output", out, "--up", "y")[2]


def test_only_our_own_unchanged_results_are_replaced(predict, scans, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "part.ply").write_bytes(b"mine")
    assert "3 labelled" in predict(scans, "--output", out)[2]
    os.truncate(out / "probe.ply", 10)
    status, _, errors = predict(scans, "--output", out)
    assert status == 1 and errors.count("replace it with --force") == 2
    assert (out / "part.ply").read_bytes() == b"mine" and (out / "probe.ply").stat().st_size == 10
    assert "4 labelled" in predict(scans, "--output", out, "--force")[2]


def test_an_unforeseen_fault_fails_only_its_file(predict, scans, monkeypatch):
    def finish(self, shape, *rest, finish=Model.finish):
        if shape.format == "obj":
            raise RuntimeError("can't allocate memory")
        return finish(self, shape, *rest)

    monkeypatch.setattr(Model, "finish", finish)
    status, printed, errors = predict(scans)
    assert (status, len(printed.splitlines())) == (1, 3) and "part.obj: can't allocate" in errors
    with pytest.raises(RuntimeError):
        predict(scans / "part.obj")


def test_results_inside_the_input_folder_are_not_inputs(predict, scans):
    for outcome in ("4 labelled", "4 already done"):
        assert outcome in predict(scans, "--output", scans / "labelled")[2]
    status, _, errors = predict(scans, "--output", scans)
    assert status == 1 and "would be overwritten" in errors


@pytest.mark.parametrize("suffix", ["ply", "npz", "las", "laz"])
def test_output_by_extension(predict, tmp_path, suffix):
    assert predict(VASE, "--output", tmp_path / f"out.{suffix.upper()}")[0] == 0
    assert read(tmp_path / f"out.{suffix.upper()}").format == suffix


def test_inspect(pointserve, model, monkeypatch, tmp_path):
    monkeypatch.setattr(catalog, "BUNDLED", model.parent)
    status, printed, _ = pointserve("inspect", CASES / "organized_nan.pcd", "--json")
    found = json.loads(printed)
    assert (status, found["format"], found["points"], found["nonfinite"]) == (0, "pcd", 40, 5)
    assert [(m["name"], m["code"]) for m in found["models"]] == [("tiny", "too_few_points")]
    assert pointserve("inspect", VASE)[1].split()[-2:] == ["tiny", "yes"]
    (tmp_path / "a.csv").write_text("x,y,z,\x1b[2Jname\n1,2,3,4\n")
    assert r"\x1b[2Jname (int64)" in pointserve("inspect", tmp_path / "a.csv")[1]
    status, _, errors = pointserve("inspect", CASES / "cut_short.las")
    assert (status, errors.count("\n")) == (1, 1) and "cut_short.las" in errors
