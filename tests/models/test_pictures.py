"""Predictions as pictures."""

import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

from pointserve.cli.main import main
from pointserve.geometry import Shape
from pointserve.geometry.pictures import rendering, text
from pointserve.models.options import Options
from pointserve.models.prediction import Classification, Segmentation
from tests.conftest import ROOT
from tests.models.small import manifest_of
from tests.server.harness import tiny_model

RED, GREEN, BLUE = range(3)
FIGURE_WIDTH = 1000


def manifest(classes=("red", "green", "blue")):
    colors = [("#ff0000", "#00ff00", "#0000ff")[at % 3] for at in range(len(classes))]
    return manifest_of("ptv3").model_copy(update={"classes": classes, "colors": colors})


def segmentation(shape, labels, on="points", **named):
    labels = np.array(labels, np.int32)
    confidence = np.ones(len(labels), np.float32)
    return Segmentation("m", manifest(**named), shape, Options(on=on), (), labels, confidence)


def opened(prediction):
    return Image.open(io.BytesIO(prediction.to_png()))


def masks(image, part=slice(FIGURE_WIDTH)):
    """Where the picture is red, green and blue, however it is shaded."""
    pixels = np.asarray(image)[:, part]
    return [(pixels[..., at] > 60) & (np.delete(pixels, at, 2).max(2) < 20) for at in range(3)]


def squares(*heights):
    corners = [[x, y, z] for z in heights for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]
    rows = np.arange(len(corners) + 1)
    return Shape(np.array(corners, float), face_vertices=rows[:-1], face_offsets=rows[::4])


@pytest.mark.parametrize("heights", [(0, 0.01), (0.01, 0)])
def test_the_nearer_face_hides_the_other(heights):
    found = masks(opened(segmentation(squares(*heights), [RED, GREEN], "faces")))
    top = int(np.argmax(heights))
    assert found[top].mean() > 0.2
    assert found[1 - top].sum() < 0.05 * found[top].sum()
    assert not found[BLUE].any()


@pytest.mark.parametrize("count", [4, 900, 40_000])
def test_a_survey_is_seen_from_the_south_in_its_class_colours(count):
    shape = squares(0) if count == 4 else Shape(np.random.default_rng(0).random((count, 3)))
    labels = np.where(shape.points[:, 1] > 0.5, BLUE, shape.points[:, 0] > 0.5)
    shape.points[:] = shape.points * (100, 100, 2) + (563_000, 6_449_000, 0)
    image = opened(segmentation(shape, labels))
    west, east, north = (np.argwhere(mask).mean(axis=0) for mask in masks(image))
    assert west[1] < east[1]
    assert north[0] < min(west[0], east[0])
    assert all(mask.sum() > 200 for mask in masks(image, slice(FIGURE_WIDTH, None)))


def test_the_legend_counts_rows_and_a_ceiling_is_left_out():
    shape = squares(0, 0.01, np.nan)
    image = opened(segmentation(shape, [0, 1, -1], "faces", classes=("floor", "Ceiling", "wall")))
    assert image.text["Description"].splitlines() == [
        *("m", "3 faces", "floor: 1", "Ceiling (not drawn): 1", "no label: 1")
    ]
    assert masks(image)[RED].mean() > 0.2
    assert not masks(image)[GREEN].any()


def test_a_classification_lists_its_likeliest_classes():
    chances = np.array([0.25, 0.05, 0.7], np.float32)
    image = opened(Classification("m", manifest(), squares(0), Options(top_k=2), (), chances))
    assert image.text["Description"].splitlines() == ["blue", "m", "blue: 70.0%", "red: 25.0%"]
    assert masks(image)[BLUE].mean() > 0.2


def test_many_long_and_odd_names_stay_text():
    names = ("建物", "أخرى", "<b>$x^2$\n\0", "w" * 100_000, *map(str, range(196)))
    points = np.random.default_rng(0).random((200, 3))
    image = opened(segmentation(Shape(points), range(200), classes=names))
    assert all(f"{name}: 1" in image.text["Description"] for name in names)
    assert len(np.unique(np.asarray(image)[:, -30:].reshape(-1, 3), axis=0)) == 1  # the margin


def written(words):
    image = Image.new("L", (400, 40))
    text.write(ImageDraw.Draw(image), (0, 30), words, 20, "white", 400)
    return image.tobytes()


def test_letters_come_from_a_font_that_has_them_or_are_spelt_out():
    assert written("\U0010fffd") == written("\\U0010fffd")
    for word in "Gebäude", "Растения", "Δρόμος":
        assert written(word) != written(word.encode("unicode_escape").decode())
    if not any("DejaVuSans" in path for path in text._system_fonts()):
        pytest.skip("needs the font DejaVu Sans")
    assert len({written("ש"), written("ל"), written("\\u05e9")}) == 3


def test_a_stack_of_large_faces_is_drawn_as_points(monkeypatch):
    shape = squares(*np.linspace(0, 0.5, 20))
    solid = masks(opened(segmentation(shape, [RED] * 80)))[RED].mean()
    monkeypatch.setattr(rendering, "_MAX_OVERDRAW", 1)
    assert 0 < masks(opened(segmentation(shape, [RED] * 80)))[RED].mean() < solid / 10


@pytest.mark.parametrize("points", [[[1, 2, 3]], [[0, 0, 0], [0, 0, 1]], [[1e308] * 3, [0] * 3]])
def test_a_point_or_two_can_be_drawn(points):
    assert masks(opened(segmentation(Shape(np.array(points, float)), [RED] * len(points))))[
        RED
    ].any()


def test_the_command_draws_a_file_and_a_folder(tmp_path):
    predict = ["predict", "--model", str(tiny_model(tmp_path / "tiny", "segmentation"))]
    examples = ROOT / "examples"
    assert main([*predict, f"{examples}/vase.ply", "--output", f"{tmp_path}/x.PNG"]) == 0
    assert (
        main([*predict, f"{examples}", "--output", f"{tmp_path}/all", "--output-format=png"]) == 0
    )
    assert Image.open(tmp_path / "all/chair.png").size == (1440, 880)
    assert (tmp_path / "x.PNG").read_bytes() == (tmp_path / "all/vase.png").read_bytes()


@pytest.mark.long
def test_nothing_is_imported_for_pictures_until_one_is_wanted():
    source = "import sys, pointserve.models.model; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert "pointserve.models.prediction" in modules
    assert not {"PIL", "font_roboto", "pointserve.geometry.pictures"} & set(modules)
