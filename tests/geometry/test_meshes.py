"""What a mesh model sees of a mesh, and how its answer reaches the file's rows."""

import numpy as np
import pytest
import torch

from pointserve.geometry import InputError, Shape
from pointserve.geometry.examples import example_shape
from pointserve.geometry.prepare import prepare
from pointserve.geometry.specs import MeshPreparation
from pointserve.geometry.surface import face_centroids

from .meshes import mesh, subdivide, torus, unweld

SPEC = MeshPreparation(faces=308, signatures=8)  # the torus's own resolution
CUBE_CORNER = [[0, 0, 0], [2, 0, 0], [0, 2, 0], [0, 0, 2]]


def seen(vertices, triangles, spec=SPEC):
    return prepare(mesh(vertices, triangles), spec).sample


def by_side(prepared):
    """The probabilities of a network that tells the sides of the plane x = 0 apart."""
    return torch.eye(2)[torch.from_numpy(prepared.sample.points[:, 0] > 0).long()]


def test_a_hand_worked_pair_of_triangles():
    sample = seen(CUBE_CORNER, [[0, 1, 2], [0, 3, 1]], MeshPreparation())
    np.testing.assert_allclose(sample.points, np.array([[-1, -1, -3], [-1, -3, -1]]) / 3, 1e-6)
    np.testing.assert_allclose(np.degrees(sample.features), [[45, 45, 90, 90, 180, 180]] * 2, 1e-6)
    assert sample.cells.tolist() == [[0, 0, 1], [0, 1, 1]]


def test_of_three_faces_on_an_edge_the_flattest_are_neighbours():
    sample = seen([*CUBE_CORNER, [0, -2, 0.1]], [[0, 1, 2], [0, 1, 3], [0, 1, 4]])
    assert sample.cells[0].tolist() == [0, 0, 2]
    assert sample.cells[2].tolist() == [0, 2, 2]


def test_features_ignore_listing_pose_and_units():
    vertices, triangles = torus()
    random = np.random.default_rng(1)
    turn = np.linalg.qr(random.normal(size=(3, 3)))[0]
    order, ranks = random.permutation(len(triangles)), random.permutation(len(vertices))
    moved = (1000 * vertices @ turn + 5e6)[np.argsort(ranks)]
    listed = random.permuted(ranks[triangles[order]], axis=1)
    before, after = seen(vertices, triangles).features[order], seen(moved, listed).features
    np.testing.assert_allclose(after[:, :6], before[:, :6], atol=1e-4)
    np.testing.assert_allclose(after[:, 6:], before[:, 6:], atol=0.05)  # The pairs left out differ.


@pytest.mark.parametrize("count", [30, 150])  # fewer and more vertices than eigenpairs
def test_signatures_match_a_full_eigendecomposition(count):
    vertices, triangles = torus(count)
    stiffness, masses = np.zeros((len(vertices),) * 2), np.zeros(len(vertices))
    for corner in range(3):
        i, j, k = np.roll(triangles, corner, axis=1).T
        u, v = vertices[i] - vertices[k], vertices[j] - vertices[k]
        areas = np.linalg.norm(np.cross(u, v), axis=1)
        for rows, columns, sign in ((i, j, -1), (j, i, -1), (i, i, 1), (j, j, 1)):
            np.add.at(stiffness, (rows, columns), sign * (u * v).sum(axis=1) / areas / 2)
        np.add.at(masses, i, areas)
    masses /= masses.sum()
    values, vectors = np.linalg.eigh(stiffness / np.sqrt(np.outer(masses, masses)))
    heat = vectors**2 @ np.exp(-np.outer(values, np.geomspace(0.01, 0.4, 8))) / masses[:, None]
    found = seen(vertices, triangles).features[:, 6:]
    expected = np.log(heat)[triangles].mean(axis=1)
    np.testing.assert_allclose(found[:, 2:], expected[:, 2:], atol=2e-3)
    np.testing.assert_allclose(found, expected, atol=0.05)  # The pairs left out count at first.


def test_an_unwelded_double_sided_mesh_is_the_same_mesh():
    vertices, triangles = torus()
    shape = mesh(*unweld(vertices, np.vstack([triangles, triangles[:, ::-1]])))
    prepared, clean = prepare(shape, SPEC), seen(vertices, triangles)
    np.testing.assert_array_equal(prepared.sample.features, clean.features)
    np.testing.assert_array_equal(prepared.sample.cells, clean.cells)
    own = torch.eye(len(triangles))
    assert prepared.carry(own, "faces")[0].tolist() == [*range(len(triangles))] * 2


@pytest.mark.parametrize("backs", [1, 0.3])
@pytest.mark.parametrize("times", [2, 3])
def test_a_dense_mesh_is_simplified_as_if_it_had_no_back_faces(times, backs):
    vertices, triangles = subdivide(*torus(), times)
    spec = MeshPreparation(faces=160)  # With its backs, even the coarser mesh is clustered.
    doubled = np.vstack([triangles, triangles[: int(backs * len(triangles)), ::-1]])
    sample, clean = seen(vertices, doubled, spec), seen(vertices, triangles, spec)
    np.testing.assert_array_equal(sample.features, clean.features)


def test_an_unwelded_vertex_has_the_label_of_the_welded_one():
    vertices, triangles = torus()
    probabilities = torch.rand(len(triangles), 4, generator=torch.Generator().manual_seed(0))
    welded = prepare(mesh(vertices, triangles), SPEC).carry(probabilities, "points")[0]
    apart = prepare(mesh(*unweld(vertices, triangles)), SPEC).carry(probabilities, "points")[0]
    np.testing.assert_array_equal(apart, welded[triangles.ravel()])


def test_a_subdivided_mesh_is_simplified_back_to_the_original():
    vertices, triangles = torus()
    original = seen(vertices, triangles)
    prepared = prepare(mesh(*subdivide(vertices, triangles, 2)), SPEC)
    distances = np.linalg.norm(prepared.sample.points[:, None] - original.points, axis=2)
    assert prepared.slots == len(triangles)
    assert (distances.min(axis=1) < 1e-3).mean() > 0.95
    labels = prepared.carry(torch.eye(len(triangles))[distances.argmin(axis=1)], "faces")[0]
    assert (labels == np.arange(len(triangles)).repeat(16)).mean() > 0.7  # 308 classes


@pytest.mark.parametrize("times", [1, 4, pytest.param(6, marks=pytest.mark.long)])
@pytest.mark.parametrize("on", ["faces", "points"])
def test_labels_reach_the_rows_of_a_finer_mesh(times, on):
    shape = mesh(*subdivide(*torus(), times))
    prepared = prepare(shape, SPEC)
    assert 0.9 * SPEC.faces <= prepared.slots <= SPEC.faces
    assert "simplified" in prepared.notes[0]
    places = face_centroids(shape) if on == "faces" else shape.points
    x = prepared.frame.normalize(places)[:, 0]
    labels = prepared.carry(by_side(prepared), on)[0]
    np.testing.assert_array_equal(labels[abs(x) > 0.25], x[abs(x) > 0.25] > 0)


def test_simplifying_keeps_an_open_sheets_outline():
    x, y = np.divmod(np.arange(41 * 41), 41)
    at = np.flatnonzero((x < 40) & (y < 40))
    triangles = np.stack([at, at + 41, at + 1, at + 1, at + 41, at + 42], axis=1)
    prepared = prepare(mesh(np.stack([x, y, 0 * x], axis=1), triangles), SPEC)
    assert prepared.slots <= SPEC.faces
    assert prepared._area == pytest.approx(4, rel=1e-3)
    assert np.degrees(prepared.sample.features[:, 0]).mean() > 30  # not slivers


def test_a_polygon_takes_the_mean_of_its_triangles():
    quads = example_shape(SPEC, 150)
    prepared = prepare(quads, SPEC)
    probabilities = torch.tensor([[0.6, 0.4], [0.1, 0.9]]).repeat(quads.face_count, 1)
    labels, confidence = prepared.carry(probabilities, "faces")
    assert labels.tolist() == [1] * quads.face_count
    np.testing.assert_allclose(confidence, 0.65)


def test_spoilt_rows_keep_their_place():
    vertices, triangles = torus()
    count = len(vertices)
    vertices = np.vstack([vertices, [[np.nan, 0, 0], [1e30, 0, 0], vertices[:2].mean(axis=0)]])
    spoilt = [[0, 1, count], [0, 0, 1], [0, 1, count + 2]]  # no place, a line, and no area
    prepared = prepare(mesh(vertices, [*spoilt, *triangles]), SPEC)
    assert np.isfinite(prepared.sample.features).all()
    assert prepared.carry(by_side(prepared), "faces")[0][:3].tolist() == [-1, 1, 1]
    assert prepared.carry(by_side(prepared), "points")[0][count:].tolist()[::2] == [-1, 1]


def tangles():
    random = np.random.default_rng(0)
    vertices, triangles = torus(30)
    spots, fan = random.random((12_000, 3)), np.arange(2, 3000)
    yield (
        "pieces",
        (spots[:200, None] * 99 + vertices).reshape(-1, 3),
        (np.arange(200)[:, None, None] * len(vertices) + triangles),
    )
    for count in (2000, 12_000):
        specks = spots[:count].repeat(3, axis=0) + random.normal(0, 1e-4, (3 * count, 3))
        yield f"{count} specks", specks, np.arange(3 * count)
        yield f"{count} at random", spots[:500], random.integers(0, 500, (count, 3))
    yield "one edge", spots[:3000], np.stack([0 * fan, 0 * fan + 1, fan], axis=1)
    yield "one vertex", spots[:3000], np.stack([0 * fan, fan - 1, fan], axis=1)
    yield "one triangle", spots[:3], [[0, 1, 2]]
    yield "one triangle, often", spots[:3], [[0, 1, 2]] * 12_000


@pytest.mark.parametrize(
    ("name", "vertices", "triangles"), [*tangles()], ids=[t[0] for t in tangles()]
)
def test_any_tangle_gives_a_bounded_finite_sample(name, vertices, triangles):
    shape = mesh(vertices, triangles)
    prepared = prepare(shape, SPEC)
    sample = prepared.sample
    assert 0 < len(sample.points) <= 1.1 * SPEC.faces
    assert np.isfinite(sample.features).all() and np.isfinite(sample.points).all()
    assert 0 <= sample.cells.min() <= sample.cells.max() < len(sample.points)
    labels = prepared.carry(by_side(prepared), "faces")[0]
    assert labels.shape == (shape.face_count,) and labels.min() >= 0


@pytest.mark.parametrize(
    "shape",
    [
        Shape(torus()[0]),
        mesh([[0, 0, 0], [1, 0, 0], [2, 0, 0]], [[0, 1, 2]]),
        mesh([[1, 1, 1]] * 3, [[0, 1, 2]]),
        mesh([[np.nan] * 3] * 3, [[0, 1, 2]]),
    ],
    ids=["cloud", "line", "point", "nowhere"],
)
def test_a_shape_with_no_surface_needs_a_mesh(shape):
    with pytest.raises(InputError) as refusal:
        prepare(shape, SPEC)
    assert refusal.value.cause == "needs_mesh"
