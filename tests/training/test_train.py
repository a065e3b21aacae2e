"""`pointserve train` and `evaluate`, on small sets of made-up shapes."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import trimesh
from safetensors.torch import load_file

from pointserve.models import load
from pointserve.training import loop
from tests.geometry.villages import village
from tests.training.made import ball, class_folders, lollipops, run, scores, write_cloud

ON_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

RECIPE = """
epochs = 14
validate_every = 10
batch_size = 4
learning_rate = 0.01
validation = 0.2
[network]
channels = [16, 32]
depths = [1, 1]
neighbours = [8, 8]
dropout = 0.0
[preprocessing]
points = 128
min_points = 64
"""


@pytest.fixture
def train(tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE)

    def train(data, output, *options):
        recipe = ["--recipe", tmp_path / "recipe.toml", "--device", "cpu"]
        return run("train", data, *recipe, "--output", output, *options)

    return train


@pytest.mark.parametrize(
    ("make", "classes"), [(class_folders, ["ball", "rod"]), (lollipops, ["sweet", "stick"])]
)
def test_trained_model_is_right_on_new_shapes(make, classes, train, tmp_path, capsys):
    assert train(make(tmp_path / "train", seed=0), tmp_path / "model") == 0
    arguments = tmp_path / "model", make(tmp_path / "test", seed=1)
    report = scores(capsys, *arguments)
    assert report["classes"] == classes and report["accuracy"] > 0.9
    assert run("evaluate", *arguments, "--calibrate") == 0
    first_row = capsys.readouterr().out.splitlines()[1].split()
    assert first_row[:2] == ["0", classes[0]] and int(first_row[3]) > 0


def test_interrupted_run_ends_with_the_same_weights(train, tmp_path, monkeypatch, capsys):
    data = class_folders(tmp_path / "train", seed=0)
    assert train(data, tmp_path / "whole", "--epochs", 3) == 0
    batches, epochs = loop.epoch_batches, iter(range(3))

    def interrupt(*arguments):
        if next(epochs) == 2:
            raise KeyboardInterrupt
        return batches(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "epoch_batches", interrupt)
        assert train(data, tmp_path / "resumed", "--epochs", 3) == 130
    assert train(data, tmp_path / "resumed", "--epochs", 4) == 1
    assert "other data or settings" in capsys.readouterr().err
    assert train(data, tmp_path / "resumed", "--epochs", 3) == 0
    whole, resumed = (tmp_path / name / "weights.safetensors" for name in ("whole", "resumed"))
    assert resumed.read_bytes() == whole.read_bytes()

    assert train(data, tmp_path / "whole") == 1
    assert "already holds a model" in capsys.readouterr().err


def test_starting_from_a_model_keeps_what_it_learnt(train, tmp_path, capsys):
    data = class_folders(tmp_path / "train", seed=0)
    assert train(data, tmp_path / "first", "--epochs", 1) == 0
    (tmp_path / "nudge.toml").write_text("epochs = 1\nlearning_rate = 1e-9\nseed = 5")
    go_on = ["train", data, "--from", tmp_path / "first", "--recipe", tmp_path / "nudge.toml"]
    assert run(*go_on, "--output", tmp_path / "same") == 0
    (data / "rod").rename(data / "pole")
    assert run(*go_on, "--output", tmp_path / "renamed") == 0

    first, same, renamed = (
        load_file(tmp_path / name / "weights.safetensors") for name in ("first", "same", "renamed")
    )
    for key in ("encoder.stem.linear.weight", "head.output.weight"):
        assert first[key].allclose(same[key], atol=1e-6)
        assert first[key].allclose(renamed[key], atol=1e-6) == key.startswith("encoder")

    go_on[1] = lollipops(tmp_path / "parts", seed=0)
    assert run(*go_on, "--output", tmp_path / "other") == 1
    assert "it must do segmentation" in capsys.readouterr().err


def test_label_without_a_name_is_refused(train, tmp_path, capsys):
    data = lollipops(tmp_path / "train", seed=0)
    write_cloud(data / "odd.ply", ball(np.random.default_rng(0)), label=np.full(150, 2))
    assert train(data, tmp_path / "model") == 1
    assert "odd.ply: it has the label 2" in capsys.readouterr().err
    assert not any((tmp_path / "model").glob("*"))


def boxes(root):
    """Meshes in class folders, with a label beside each for the faces of its top and bottom."""
    for name, height in (("flat", 0.3), ("tall", 3)):
        for number in range(3):
            box = trimesh.creation.box([1, 1 + number / 9, height]).subdivide().subdivide()
            (root / name).mkdir(parents=True, exist_ok=True)
            box.export(root / name / f"{number}.obj")
            np.save(root / name / f"{number}.npy", box.face_normals[:, 2] != 0)
    return root


NETWORK_TASKS = [
    ("tritrans", "segmentation"),
    *(
        pytest.param(*case, marks=pytest.mark.long)
        for case in [
            ("ptv1", "classification"),
            ("ptv1", "segmentation"),
            ("ptv2", "segmentation"),
            ("ptv3", "classification"),
            ("ptv3", "segmentation"),
            ("pct", "classification"),
            ("tritrans", "classification"),
        ]
    ),
]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_GPU)])
@pytest.mark.parametrize(("network", "task"), NETWORK_TASKS)
def test_defaults_learn_and_go_on_to_new_classes(network, task, device, tmp_path, capsys):
    data, first, second = (tmp_path / name for name in ("data", "first", "second"))
    if task == "segmentation" and network != "tritrans":
        (lollipops(data, seed=0, count=6) / "classes.txt").unlink()
    else:
        boxes(data)
    common = ["train", data, "--task", task, "--device", device]
    # PTv1's coarsest level has one point a cloud here, so its norms need the default's steps.
    epochs = 400 if (network, task) == ("ptv1", "segmentation") else 40
    (tmp_path / "short.toml").write_text(f"epochs = {epochs}\nvalidate_every = {epochs}")
    assert (
        run(*common, "--network", network, "--recipe", tmp_path / "short.toml", "--output", first)
        == 0
    )
    assert scores(capsys, first, data)["accuracy"] > 0.8

    if task == "classification":
        shutil.copytree(data / "tall", data / "another")
    else:
        (data / "classes.txt").write_text("5 another\n0 0\n1 1\n")
    (tmp_path / "nudge.toml").write_text("epochs = 1\nlearning_rate = 1e-9")
    assert (
        run(*common, "--from", first, "--recipe", tmp_path / "nudge.toml", "--output", second) == 0
    )
    before, after = (load_file(folder / "weights.safetensors") for folder in (first, second))
    grown = [key for key in before if before[key].shape != after[key].shape]
    assert grown and all(after[key][1:].allclose(before[key], atol=1e-6) for key in grown)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--network", "pct"], "PCT only classifies"),
        (["--network", "tritrans"], "the file has only points"),
        (["--network", "tritrans", "--frame", "object"], "need each other"),
        (["--network", "ptv3", "--from", "ptv1-parts"], "they name ptv1 and ptv3"),
        (["--ignore", "1"], "one class only"),
        (["--device", "tpu"], "device must be"),
    ],
)
def test_what_cannot_be_trained_is_refused(options, message, tmp_path, capsys):
    data = lollipops(tmp_path / "data", seed=0, count=3)
    assert run("train", data, "--output", tmp_path / "model", *options) == 1
    assert message in capsys.readouterr().err


@pytest.mark.long
def test_killed_run_ends_with_the_same_weights(tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE)
    command = [sys.executable, "-m", "pointserve.cli", "train", lollipops(tmp_path / "data", 0)]
    command += ["--recipe", tmp_path / "recipe.toml", "--threads", "1", "--device", "cpu"]
    subprocess.run([*command, "--output", tmp_path / "whole"], check=True)
    command += ["--output", tmp_path / "killed"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Epoch 3/"))
        process.kill()
    resumed = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "Resuming after epoch" in resumed.stderr
    whole, killed = (
        {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}
        for name in ("whole", "killed")
    )
    assert killed == whole and len(whole) == 2


@pytest.mark.long
@pytest.mark.parametrize("network", ["ptv1", "ptv2"])
def test_one_scan_trains_a_scene_model(network, tmp_path):
    points, labels = village(50, 1.2)
    write_cloud(tmp_path / "data/scan.ply", points, label=labels)
    options = "--frame", "scene", "--network", network, "--epochs", 2
    assert run("train", tmp_path / "data", *options, "--output", tmp_path / "model") == 0
    points, labels = village(50, 1.2, seed=5)
    outpost = points[:20] + np.array([500, 0, 0])  # a tile with fewer points than the network takes
    said = load(tmp_path / "model").predict(np.vstack([points, outpost])).labels
    assert (said >= 0).all() and (said[:-20] == labels).mean() > 0.9
