import json

import numpy as np
import pytest
import torch

from pointserve.geometry import InputError
from pointserve.models import load
from pointserve.models.folder import ModelError
from pointserve.models.palette import distinct_colors
from tests.server.harness import CUBE, tiny_model


@pytest.fixture
def folder(tmp_path):
    return tiny_model(tmp_path / "model", "segmentation")


def edit(folder, change):
    manifest = json.loads((folder / "model.json").read_text())
    change(manifest)
    (folder / "model.json").write_text(json.dumps(manifest))


def test_manifest_saved_by_a_windows_editor_still_opens(folder):
    expected = load(folder).predict(CUBE)
    text = (folder / "model.json").read_text()
    (folder / "model.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(load(folder).predict(CUBE).confidence, expected.confidence)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format_version=99), "a newer pointserve may open it"),
        (lambda m: m.update(clases=["a"]), "clases"),
        (lambda m: m.update(classes=["a", "a", "b"]), "same name"),
        (lambda m: m["network"].update(channels=[32, 64]), "does not fit"),
        (lambda m: m["network"].update(channels=[32, 33]), "multiples of 8"),
        (lambda m: m["network"].update(depht=3), "depht"),
        (lambda m: m["preprocessing"].update(min_points=2), "min_points"),
    ],
)
def test_faulty_manifest_is_named(folder, change, message):
    edit(folder, change)
    with pytest.raises(ModelError, match=message):
        load(folder)


def test_damaged_weights_are_refused(folder):
    weights = folder / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\x01\x02\x03\x04")
    with pytest.raises(ModelError, match="damaged"):
        load(folder)


def test_unknown_model(tmp_path):
    with pytest.raises(InputError, match="ptv1-objects, ptv1-parts") as caught:
        load(tmp_path / "nothing")
    assert caught.value.cause == "unknown_model"


def test_default_colors_can_be_told_apart():
    colors = distinct_colors(1000)
    assert len(set(colors[:200])) == 200 and distinct_colors(3) == colors[:3]
    channels = torch.tensor([list(bytes.fromhex(color[1:])) for color in colors[:20]]).float()
    assert torch.pdist(channels).min() > 40
    assert (channels.amax(dim=1) - channels.amin(dim=1)).min() > 40  # Grey is for label -1.
