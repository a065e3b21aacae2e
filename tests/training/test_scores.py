"""Scores and calibration, with a stand-in for the network whose logits the test chooses."""

import numpy as np
import pytest
import torch

from pointserve.geometry import InputError
from pointserve.models import load
from pointserve.models.manifest import LabelCodes, Manifest
from pointserve.models.pipeline import Pipeline
from pointserve.training.calibration import calibrate
from pointserve.training.layout import find_dataset
from pointserve.training.scores import evaluate
from tests.geometry.villages import village
from tests.models.small import save_model
from tests.training.made import write_cloud

SCAN = {"frame": "sensor", "voxel_size": 0.01}


class Along(Pipeline):
    """The log odds of the second class are `slope` times x."""

    def __init__(self, slope, classes=("low", "high"), **keys):
        network = {"name": "custom"}
        manifest = {"task": "segmentation", "network": network, "preprocessing": SCAN, **keys}
        super().__init__("along", Manifest.model_validate({**manifest, "classes": classes}))
        self._slope, self.passes = slope, 0

    def infer(self, samples):
        self.passes += 1
        return [torch.from_numpy(s.points[:, :1]) * torch.tensor([0, self._slope]) for s in samples]


def row_of_points(root, xs, labels, classes="low\nhigh"):
    write_cloud(root / "a.ply", np.outer(xs, [1, 0, 0]), label=np.array(labels))
    (root / "classes.txt").write_text(classes)


def test_scores_worked_by_hand(tmp_path):
    sure, unsure = np.log(9), np.log(3)  # 0.9 and 0.75
    row_of_points(tmp_path, [-sure, -unsure, unsure, sure, 3, np.nan], [0, 1, 1, 1, -1, 0])
    report = evaluate(Along(1.0), find_dataset(tmp_path)).report()
    assert report["confusion"] == [[1, 0], [1, 2]] and report["accuracy"] == 0.75
    assert report["iou"] == pytest.approx({"low": 1 / 2, "high": 2 / 3})
    assert report["calibration_error"] == pytest.approx((0.1 + 0.25) / 2, abs=1e-4)


@pytest.mark.parametrize("slope", [0.4, 3.0])
def test_temperature_undoes_too_much_or_too_little_confidence(slope, tmp_path):
    random = np.random.default_rng(0)
    points = random.uniform([-3, 0, 0], [3, 1, 0.1], (6000, 3))
    labels = random.random(len(points)) < 1 / (1 + np.exp(-points[:, 0]))
    write_cloud(tmp_path / "a.ply", points, label=labels.astype(int))
    model = Along(slope)
    dataset = find_dataset(tmp_path, model=model.manifest)
    before = evaluate(model, dataset)
    passes = model.passes
    model.manifest, scores = calibrate(model, dataset, tmp_path)
    assert model.passes == 2 * passes
    after = evaluate(model, dataset)

    assert scores.report() == after.report()
    assert model.manifest.temperature == pytest.approx(slope, rel=0.1)
    assert after.headline()["calibration_error"] < 0.03 < before.headline()["calibration_error"]
    assert (after.confusion == before.confusion).all()


def test_finer_labels_are_merged_as_the_model_learnt_them(tmp_path):
    learnt = LabelCodes(codes=((2,), (3, 5)), ignored=(9,))
    model = Along(1.0, ("ground", "green"), labels=learnt)
    row_of_points(tmp_path, [-1, 1, 2, 3], [2, 3, 5, 9], "2 ground\n3 grass\n5 tree\n9 water")

    def confusion():
        return evaluate(model, find_dataset(tmp_path, model=model.manifest)).confusion.tolist()

    assert confusion() == [[1, 0], [0, 2]]
    (tmp_path / "classes.txt").write_text("3 ground\n2 grass\n5 tree\n9 water")  # another scheme
    with pytest.raises(InputError, match="not all among its classes"):
        confusion()
    (tmp_path / "classes.txt").unlink()
    assert confusion() == [[1, 0], [0, 2]]


def test_a_tiled_model_is_calibrated_on_the_logits_of_each_tile(tmp_path):
    points, labels = village(200, 1.5)
    (data := tmp_path / "data").mkdir()
    np.save(data / "scan.npy", points)
    np.savetxt(data / "scan.labels", labels, "%d")
    (data / "classes.txt").write_text("a\nb\nc\nd\n")
    model, dataset = load(save_model("ptv3-tiles", tmp_path), device="cpu"), find_dataset(data)
    scores = calibrate(model, dataset, tmp_path)[1]
    np.testing.assert_array_equal(scores.confusion, evaluate(model, dataset).confusion)
