"""GLB: placement, kinds of primitive and accessor, and what is refused."""

import io
from base64 import b64encode

import numpy as np
import pytest
import trimesh

from pointserve.geometry import read
from tests.geometry import polygons, refusal
from tests.geometry.makers import make_glb

SQUARE = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])


def one_mesh(*arrays, attributes=(), change=None, nodes=({"mesh": 0},), **primitive):
    primitive = {"attributes": {"POSITION": 0, **dict(attributes)}, **primitive}
    return make_glb(
        arrays or [SQUARE[:3]], change, meshes=[{"primitives": [primitive]}], nodes=nodes
    )


@pytest.mark.parametrize("seed", range(5))
def test_scene_that_trimesh_wrote(seed):
    random, scene, ball = (
        np.random.default_rng(seed),
        trimesh.Scene(),
        trimesh.creation.icosphere(1),
    )
    ball.visual.vertex_colors = random.integers(0, 256, (len(ball.vertices), 4), np.uint8)
    for number in range(3):
        matrix = np.vstack([random.normal(size=(3, 4)), [0, 0, 0, 1]])
        parent = f"node{number - 1}" if number else None
        scene.add_geometry(ball, f"node{number}", parent_node_name=parent, transform=matrix)
    data = scene.export(file_type="glb")
    shape, theirs = read(data), trimesh.load(io.BytesIO(data), "glb", process=False).to_mesh()
    ours = trimesh.Trimesh(shape.points, polygons(shape), process=False)
    np.testing.assert_allclose(np.sort(shape.points, 0), np.sort(theirs.vertices, 0), atol=1e-4)
    assert ours.volume == pytest.approx(theirs.volume, rel=1e-4)  # so mirrored copies face out
    np.testing.assert_allclose(shape.colors[:42] * 255, ball.visual.vertex_colors[:, :3], atol=1e-3)
    assert shape.up == "y"


def test_scale_then_rotation_then_translation():
    node = {"scale": [2, 1, 1], "rotation": [0, 0, 0.5**0.5, 0.5**0.5], "translation": [0, 0, 5]}
    normals = np.float32([[0.6, 0.8, 0]] * 3)
    shape = read(
        one_mesh(SQUARE[:3], normals, attributes={"NORMAL": 1}, nodes=[{"mesh": 0, **node}])
    )
    np.testing.assert_allclose(shape.points, [[0, 0, 5], [0, 2, 5], [-1, 0, 5]], atol=1e-12)
    np.testing.assert_allclose(shape.normals[0], np.array([-0.8, 0.3, 0]) / 0.73**0.5, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "faces"), [(0, []), (1, []), (5, [[0, 1, 2], [2, 1, 3]]), (6, [[0, 1, 2], [0, 2, 3]])]
)
def test_modes(mode, faces):
    shape = read(one_mesh(SQUARE, mode=mode))
    assert (len(shape.points), polygons(shape)) == (4, faces)


def test_primitives_that_share_vertices():
    primitives = [{"attributes": {"POSITION": 0}, "indices": index} for index in (1, 2)]
    arrays = SQUARE, np.uint8([0, 1, 2]), np.uint16([2, 1, 3])
    shape = read(make_glb(arrays, meshes=[{"primitives": primitives}]))
    assert (len(shape.points), polygons(shape)) == (4, [[0, 1, 2], [2, 1, 3]])


def test_quantized_interleaved_and_sparse():
    def change(gltf):
        indices = {"bufferView": 1, "componentType": 5121}
        sparse = {"count": 1, "indices": indices, "values": {"bufferView": 2}}
        gltf["accessors"][0] |= {"type": "VEC3", "normalized": True, "sparse": sparse}
        gltf["bufferViews"][0]["byteStride"] = 4

    rows = np.int8([[127, 0, 0, 9], [0, -128, 0, 9], [0, 0, 0, 9]])
    shape = read(one_mesh(rows, np.uint8([2]), np.int8([[0, 0, 127]]), change=change))
    assert shape.points.tolist() == [[1, 0, 0], [0, -1, 0], [0, 0, 1]]


def instanced(accessor):
    return {
        "mesh": 0,
        "extensions": {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": accessor}}},
    }


def test_instancing_extension():
    shape = read(one_mesh(SQUARE[:3], np.float32([[0, 0, 1], [0, 0, 2]]), nodes=[instanced(1)]))
    assert shape.points[:, 2].tolist() == [1, 1, 1, 2, 2, 2]
    assert polygons(shape) == [[0, 1, 2], [3, 4, 5]]


def test_only_the_default_scene():
    nodes = [{"mesh": 0}, {"mesh": 0, "translation": [0, 0, 4]}]
    scenes = {"scenes": [{"nodes": [0]}, {"nodes": [1]}], "scene": 1}
    shape = read(one_mesh(nodes=nodes, change=lambda gltf: gltf.update(scenes)))
    assert shape.points[:, 2].tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    ("change", "cause", "words"),
    [
        (lambda g: g["buffers"][0].update(uri="other.bin"), "not_this_format", "outside"),
        (
            lambda g: g.update(extensionsRequired=["KHR_draco_mesh_compression"]),
            "not_this_format",
            "draco",
        ),
        (lambda g: g["accessors"][0].pop("bufferView"), "bad_row", "no data"),
        (lambda g: g["accessors"][0].update(count=300), "truncated", "bufferViews[0]"),
        (lambda g: g["accessors"][0].update(count=4 * 10**9), "too_large", "points"),
        (lambda g: g["accessors"][0].update(count=2), "bad_index", "vertex 2"),
        (lambda g: g["accessors"][0].pop("type"), "bad_row", "'type'"),
        (lambda g: g.update(nodes=[{"mesh": 0, "children": [0]}]), "bad_row", "ancestor"),
        (lambda g: g.update(nodes=[{"mesh": 5}]), "bad_index", "meshes[5]"),
        (lambda g: g.update(nodes=[{}]), "no_points", "no vertices"),
    ],
)
def test_refused(change, cause, words):
    error = refusal(one_mesh(SQUARE[:3], np.uint8([0, 1, 2]), indices=1, change=change))
    assert (error.cause, words in str(error)) == (cause, True), error


def test_buffer_in_the_json():
    """As Open3D writes its GLB files."""

    def embed(gltf, content):
        gltf["buffers"][0]["uri"] = "data:application/octet-stream;base64," + content

    other = np.float32(SQUARE[:3]) + 5
    data = one_mesh(SQUARE[:3], change=lambda gltf: embed(gltf, b64encode(other).decode()))
    np.testing.assert_array_equal(read(data).points, other)
    assert refusal(one_mesh(change=lambda gltf: embed(gltf, "?"))).cause == "bad_row"
