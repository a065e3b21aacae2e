"""Request bodies of the Open Inference Protocol, read with no server."""

import gzip
import json
import zlib

import numpy as np
import orjson
import pytest
from starlette.datastructures import Headers

from pointserve.geometry import InputError, Limits
from pointserve.server.v2 import json_data
from pointserve.server.v2.inference import Inference
from tests.allocations import traced
from tests.models.small import manifest_of
from tests.server.harness import CUBE

LIMITS = Limits(max_bytes=64 << 20, max_points=2_000_000)
LENGTH = "inference-header-content-length"


def decode(body, headers=None, limits=LIMITS):
    inference = Inference(Headers(headers or {}), {}, manifest_of("ptv1"), "id")
    return inference.read([body], limits)[0]


def tensor(name="points", shape=(2, 3), datatype="FP64", **rest):
    return {"name": name, "shape": shape, "datatype": datatype, **rest}


def sized(size, *arguments, **rest):
    return tensor(*arguments, parameters={"binary_data_size": size}, **rest)


def request(*inputs, binary=None, **rest):
    head = json.dumps({"inputs": inputs, **rest}).encode()
    return (head, {}) if binary is None else (head + binary, {LENGTH: str(len(head))})


POINTS = tensor(data=[1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize("seed", range(20))
def test_json_gives_the_numbers_that_a_plain_parser_does(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(json_data, "_SLICE", int(rng.integers(2, 60)))
    points = rng.normal(size=(rng.integers(1, 30), 3)) * 10.0 ** rng.integers(-20, 20)
    points[rng.random(points.shape) < 0.1] = rng.choice([np.nan, np.inf, -np.inf, 0])
    sent = points[None] if seed % 3 == 0 else points
    entry = tensor(shape=sent.shape, data=(sent if seed % 2 else sent.ravel()).tolist())
    document = {"id": '"data": [1]', "inputs": [dict(rng.permutation(pairs(entry)))]}
    body = json.dumps(document, indent=[None, 0, 2, "\t"][seed % 4]).encode()
    np.testing.assert_array_equal(decode(body).points, points)


def pairs(mapping):
    return np.fromiter(mapping.items(), object)


@pytest.mark.parametrize("size", range(2, 12))
def test_a_text_file_keeps_its_escapes_across_slices(size, monkeypatch):
    monkeypatch.setattr(json_data, "_SLICE", size)
    text = '# "data": ["é\\\\"]} \\"\n' + CUBE.decode()
    shape = decode(*request(tensor("file", [1], "BYTES", data=[text])))
    assert (len(shape.points), shape.face_count) == (8, 6)


def test_null_is_a_missing_coordinate():
    points = decode(*request(tensor(data=[1, 2, 3, None, 5, 6]))).points
    assert np.isnan(points).sum(axis=1).tolist() == [0, 1]


def test_arrays_become_the_shape_that_a_file_would():
    points = np.array([[6e6 + 0.001, 0, 0], [1, 0, 0], [0, 1, 0]])
    colors = np.array([[255, 0, 51]] * 3, np.uint8)
    shape = decode(
        *request(
            sized(9, "colors", [3, 3], "UINT8"),
            tensor("intensity", [3, 1], "UINT16", data=[[1], [2], [3]]),
            sized(72, "points", [3, 3]),  # at an odd offset
            tensor("normals", [1, 3, 3], "FP16", data=[0, 0, 1] * 3),
            tensor("faces", [1, 3], "UINT32", data=[2, 1, 0]),
            binary=colors.tobytes() + points.tobytes(),
        )
    )
    assert shape.points.tolist() == points.tolist()
    assert shape.points.flags.carray
    np.testing.assert_allclose(shape.colors, [[1, 0, 0.2]] * 3)
    assert (shape.normals.dtype, shape.normals.tolist()) == (np.float32, [[0, 0, 1]] * 3)
    assert shape.fields["intensity"].tolist() == [1, 2, 3]
    assert (shape.face_vertices.tolist(), shape.face_offsets.tolist()) == ([2, 1, 0], [0, 3])


def faces(data, datatype="INT32"):
    return request(POINTS, tensor("faces", [1, len(data)], datatype, data=data))


def file(**rest):
    return tensor("file", [1], "BYTES", **rest)


REFUSED = {
    "JSON object": (CUBE, {}),
    "must give the JSON's length": (request(sized(48), binary=bytes(48))[0], {}),
    "number of bytes": (b"{}", {LENGTH: "-1"}),
    "the body has 2 bytes": (b"{}", {LENGTH: "3"}),
    "gzip or deflate": (b"{}", {"content-encoding": "br"}),
    "not zlib": (b"{}{}", {"content-encoding": "deflate"}),
    "cut short": (zlib.compress(request(POINTS)[0])[:-5], {"content-encoding": "deflate"}),
    "inputs: Field required": (b"{}", {}),
    "outside its tensors": request(POINTS, extra=[[]] * 30_000),
    "does not end": (b'{"inputs": [{"data": [1, 2', {}),
    "inputs.0.name": request(tensor("xyz")),
    "inputs.0.shape.0": request(tensor(shape=[-1, 3])),
    "twice": request(POINTS, POINTS),
    "either `data`": request(tensor()),
    "shared memory": request(tensor(parameters={"shared_memory_region": "r"})),
    "`file` alone": request(POINTS, file(data=["x"])),
    "is empty": request(tensor(shape=[0, 3], data=[])),
    "not [N, 3]": request(tensor(shape=[3, 2], data=[0] * 6)),
    "one cloud or mesh": request(tensor(shape=[2, 1, 3], data=[0] * 6)),
    "not [2, 3]": request(POINTS, tensor("colors", [1, 3], data=[0] * 3)),
    "has 5 numbers": request(tensor(data=[10, 20, 30, 40, 50])),
    "more than 6": request(tensor(data=[0] * 7)),
    "nested as the shape": request(tensor(data=[[1, 2], [3, 4], [5, 6]])),
    "must hold numbers": request(tensor(data=["1"])),
    "too short for 6,000,000": request(tensor(shape=[2_000_000, 3], data=[0])),
    "takes 48,000,000 bytes": request(sized(8, shape=[2_000_000, 3]), binary=bytes(8)),
    "2,000,000 points, the limit": request(sized(8, shape=[1 << 39, 3]), binary=bytes(8)),
    "but 47 bytes follow": request(sized(48), binary=bytes(47)),
    "but 49 bytes follow": request(sized(48), binary=bytes(49)),
    "names vertex 2": faces([0, 1, 2]),
    "names vertex -1": faces([0, 1, -1]),
    "holds 0.5": faces([0, 1, 0.5]),
    "holds 256": faces([0, 1, 256], "UINT8"),
    "expected integers": faces([0, 1, 1], "FP32"),
    "three or more": faces([0, 1]),
    "file's length": request(file(parameters={"binary_data_size": len(CUBE)}), binary=CUBE),
    "send one file": request(file(data=["a", "b"])),
    "one string": request(file(data=[1])),
    "describe a file": request(POINTS, parameters={"columns": "x,z,y"}),
    "unknown option 'unit'": request(POINTS, parameters={"unit": "mm"}),
    "no output 'label'": request(POINTS, outputs=[{"name": "label"}]),
    "needs the parameter `output`": request(POINTS, outputs=[{"name": "file"}]),
    "classification": request(
        POINTS, outputs=[{"name": "labels", "parameters": {"classification": 2}}]
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_refusal_names_the_cause_and_allocates_little(words):
    with traced() as memory, pytest.raises(InputError) as refusal:
        decode(*REFUSED[words])
    assert memory.peak < 8 << 20
    assert words in str(refusal.value)


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip), ("deflate", zlib)])
def test_the_size_limit_holds_after_decompression(encoding, pack):
    points = np.random.default_rng(0).normal(size=(100_000, 3))
    points[60_000:] = 0
    body, headers = request(sized(points.nbytes, shape=points.shape), binary=points.tobytes())
    arguments = pack.compress(body, 1), headers | {"content-encoding": encoding}
    np.testing.assert_array_equal(decode(*arguments, Limits(len(body))).points, points)
    with pytest.raises(InputError) as refusal:
        decode(*arguments, Limits(len(body) - 1))
    assert refusal.value.cause == "too_large"


def test_damage_anywhere_is_read_or_refused():
    rng = np.random.default_rng(0)
    bodies = [faces([0, 1, 1])[0], request(file(data=[CUBE.decode()]))[0]]
    refused = 0
    for turn in range(1500):
        body = bytearray(bodies[turn % 2])
        place = rng.integers(len(body))
        body[place : place + rng.integers(3)] = rng.choice(list('[]{}",:\\0-eN ')).encode()
        try:
            decode(bytes(body))
        except InputError:
            refused += 1
    assert 500 < refused < 1500


def test_large_json_is_parsed_in_slices_so_that_other_threads_get_turns(monkeypatch):
    rows = 200_000
    body = request(tensor(shape=[rows, 3], data=[0]))[0].replace(
        b"[0]", b"[%s]" % b",".join([b"[1.5,2.5,3.5]"] * rows)
    )
    parsed, loads = [], orjson.loads
    monkeypatch.setattr(orjson, "loads", lambda text: parsed.append(len(text)) or loads(text))
    assert decode(body).points[-1].tolist() == [1.5, 2.5, 3.5]
    assert sum(parsed) >= len(body) - 100
    assert max(parsed) < 300_000
