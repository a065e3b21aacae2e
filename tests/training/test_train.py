"""`pointserve train` and `evaluate`, on small sets of made-up shapes."""

import json

import numpy as np
import pytest
from safetensors.torch import load_file

from pointserve.cli.main import main
from pointserve.training import loop
from tests.training.made import ball, class_folders, lollipops, write_cloud

RECIPE = """
epochs = 14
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

    def run(data, output, *options):
        recipe = ["--network", "ptv1", "--recipe", tmp_path / "recipe.toml"]
        return main([str(word) for word in ("train", data, *recipe, "--output", output, *options)])

    return run


@pytest.mark.parametrize(
    ("make", "classes"), [(class_folders, ["ball", "rod"]), (lollipops, ["sweet", "stick"])]
)
def test_trained_model_is_right_on_new_shapes(make, classes, train, tmp_path, capsys):
    assert train(make(tmp_path / "train", seed=0), tmp_path / "model") == 0
    capsys.readouterr()
    new_shapes = make(tmp_path / "test", seed=1)
    assert main(["evaluate", str(tmp_path / "model"), str(new_shapes), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["classes"] == classes and scores["accuracy"] > 0.9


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
    assert main([*map(str, go_on), "--output", str(tmp_path / "same")]) == 0
    (data / "rod").rename(data / "pole")
    assert main([*map(str, go_on), "--output", str(tmp_path / "renamed")]) == 0

    first, same, renamed = (
        load_file(tmp_path / name / "weights.safetensors") for name in ("first", "same", "renamed")
    )
    for key in ("encoder.stem.linear.weight", "head.output.weight"):
        assert first[key].allclose(same[key], atol=1e-6)
        assert first[key].allclose(renamed[key], atol=1e-6) == key.startswith("encoder")

    go_on[1] = lollipops(tmp_path / "parts", seed=0)
    assert main([*map(str, go_on), "--output", str(tmp_path / "other")]) == 1
    assert "it must do segmentation" in capsys.readouterr().err


def test_label_without_a_name_is_refused(train, tmp_path, capsys):
    data = lollipops(tmp_path / "train", seed=0)
    write_cloud(data / "odd.ply", ball(np.random.default_rng(0)), label=np.full(150, 2))
    assert train(data, tmp_path / "model") == 1
    assert "odd.ply: it has the label 2" in capsys.readouterr().err
    assert not any((tmp_path / "model").glob("*"))
