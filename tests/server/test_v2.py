"""The Open Inference Protocol, through Triton's own client."""

import base64
import gzip
from importlib.metadata import version

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from pointserve.geometry import read
from tests.server.harness import CLASSES, CUBE, Server, cloud_ply

CLOUD = cloud_ply(300)


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as connected:
        yield connected


def connect(server):
    return triton.InferenceServerClient(f"127.0.0.1:{server.port}", network_timeout=600)


def tensors(binary=True, **values):
    arrays = {k: np.array([v], object) if isinstance(v, bytes) else v for k, v in values.items()}
    return [
        triton.InferInput(name, list(a.shape), np_to_triton_dtype(a.dtype)).set_data_from_numpy(
            a, binary
        )
        for name, a in arrays.items()
    ]


def segment(server, content, **query):
    return server.client.post("/v1/segment", params={"model": "parts", **query}, content=content)


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("parts")
    assert client.is_model_ready("parts", "1")
    assert not client.is_model_ready("parts", "2")
    assert not client.is_model_ready("nothing")
    assert client.get_server_metadata() == {
        "name": "pointserve",
        "version": version("pointserve"),
        "extensions": ["binary_tensor_data", "parameters"],
    }
    assert client.get_model_metadata("parts", "1") == client.get_model_metadata("parts")


@pytest.mark.parametrize("model", ["parts", "kinds"])
@pytest.mark.parametrize("binary", [True, False])
def test_outputs_are_as_the_metadata_says(client, model, binary):
    listed = client.get_model_metadata(model)["outputs"]
    wanted = [triton.InferRequestedOutput(each["name"], binary) for each in listed]
    result = client.infer(model, tensors(file=CLOUD), "1", wanted, parameters={"output": "ply"})
    for each in listed:
        output, array = result.get_output(each["name"]), result.as_numpy(each["name"])
        assert ("data" not in output, output["datatype"]) == (binary, each["datatype"])
        assert each["shape"] in ([-1], [len(array)])


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_points_get_the_labels_of_their_file(server, client, binary, compression):
    expected = segment(server, CLOUD).json()
    result = client.infer(
        "parts",
        tensors(binary, points=read(CLOUD).points.astype(np.float32)),
        outputs=[triton.InferRequestedOutput(name, binary) for name in ("confidence", "labels")],
        request_id="é-7",
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
        priority=1,
        timeout=10**9,
    )
    reply = result.get_response()
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ("é-7", "parts", "1")
    assert [output["name"] for output in reply["outputs"]] == ["confidence", "labels"]
    assert result.as_numpy("labels").tolist() == expected["labels"]
    assert result.as_numpy("confidence").tolist() == np.float32(expected["confidence"]).tolist()


@pytest.mark.parametrize("binary", [True, False])
def test_survey_coordinates_keep_their_precision_and_nan_its_row(client, binary):
    near = read(CLOUD).points
    near[5] = np.nan
    here, far = (client.infer("parts", tensors(binary, points=near + x)) for x in (0, 6e6))
    assert far.as_numpy("labels")[5] == -1
    # In float32 the far points would move by a quarter of the cloud's spread.
    np.testing.assert_allclose(far.as_numpy("confidence"), here.as_numpy("confidence"), atol=1e-5)


def test_a_mesh_as_a_file_as_text_and_as_arrays(server, client):
    expected, cube = segment(server, CUBE, on="faces").json(), read(CUBE)
    arrays = tensors(points=cube.points, faces=cube.face_vertices.reshape(-1, 4))
    for inputs in (tensors(file=gzip.compress(CUBE)), tensors(False, file=CUBE), arrays):
        result = client.infer("parts", inputs, parameters={"on": "faces"})
        assert result.get_response()["parameters"] == {"on": "faces"}
        assert result.as_numpy("confidence").tolist() == np.float32(expected["confidence"]).tolist()
        assert [name.decode() for name in result.as_numpy("classes")] == list(CLASSES)


def test_classification(server, client):
    expected = server.client.post("/v1/classify?top_k=2", content=CUBE).json()
    result = client.infer("kinds", tensors(file=CUBE), query_params={"top_k": 2})
    assert result.as_numpy("label").tolist() == [expected["label"].encode()]
    assert result.as_numpy("class_id").tolist() == [expected["class_id"]]
    assert result.as_numpy("top").tolist() == [each["class_id"] for each in expected["top"]]
    assert result.as_numpy("confidence") == pytest.approx([expected["confidence"]], abs=1e-6)
    assert result.as_numpy("probabilities").sum() == pytest.approx(1)


def test_the_labelled_file_comes_back(server, client):
    expected, ply = segment(server, CLOUD, output="ply").content, {"output": "ply"}
    assert client.infer("parts", tensors(file=CLOUD), parameters=ply).as_numpy("file") == expected

    encoded = {"data": [base64.b64encode(CLOUD).decode()], "parameters": {"content_type": "base64"}}
    inputs = [{"name": "file", "datatype": "BYTES", "shape": [1], **encoded}]
    body = {"inputs": inputs, "parameters": ply, "outputs": [{"name": "file"}]}
    (output,) = server.client.post("/v2/models/parts/infer", json=body).json()["outputs"]
    assert base64.b64decode(output["data"][0]) == expected

    header = "Inference-Header-Content-Length"
    raw = server.client.post(
        "/v2/models/parts/infer?output=ply", content=CLOUD, headers={header: "0"}
    )
    result = client.parse_response_body(raw.content, header_length=raw.headers[header])
    assert result.as_numpy("file") == expected


@pytest.mark.parametrize("output", ["ply", "npz", "laz"])
def test_arrays_come_back_as_a_file(client, output):
    points = read(CLOUD).points
    inputs = tensors(
        points=points,
        colors=np.full((300, 3), 255, np.uint8),
        normals=points.astype(np.float32),
        intensity=np.arange(300, dtype=np.uint16),
    )
    result = client.infer("parts", inputs, parameters={"output": output})
    shape = read(result.as_numpy("file")[0])
    np.testing.assert_allclose(shape.points, points, atol=1e-3)
    assert shape.fields["intensity"].tolist() == list(range(300))
    assert shape.fields["label"].tolist() == result.as_numpy("labels").tolist()


def refusal(call, *arguments, **options):
    with pytest.raises(InferenceServerException) as raised:
        call(*arguments, **options)
    assert "occurred in the client" not in raised.value.message()
    return int(raised.value.status()), raised.value.message()


def test_errors_reach_the_client_as_messages(server, client):
    cube = tensors(file=CUBE)
    for (status, message), expected, words in (
        (refusal(client.infer, "nothing", cube), 404, "the models are"),
        (refusal(client.infer, "parts", cube, "2"), 404, "only version"),
        (refusal(client.get_model_metadata, "nothing"), 404, "the models are"),
        (refusal(client.get_model_repository_index), 404, "no such route"),
        (refusal(client.infer, "parts", tensors(file=CLOUD[:-9])), 422, "vertex"),
        (refusal(client.infer, "parts", cube, parameters={"up": "w"}), 422, "up"),
    ):
        assert (status, words in message) == (expected, True), message
    reply = server.client.get("/v2/models/parts/infer")
    assert (reply.status_code, reply.json()["error"]) == (405, "this route takes POST")


def test_requests_are_counted(server, client):
    labels = {"model": "other-parts", "route": "/v2/models/{name}/infer", "status": "200"}
    before = server.metric("pointserve_requests_total", **labels)
    client.infer("other-parts", tensors(file=CUBE))
    server.wait_for_metric("pointserve_requests_total", before + 1, **labels)


def test_keys_limits_and_admission_apply(model_folders):
    key = "a-key-that-is-long-enough"
    limits = "--max-requests", 1, "--max-points", 200, "--max-bytes", 50_000
    with (
        Server(model_folders["parts"], *limits, env={"POINTSERVE_API_KEYS": key}) as server,
        connect(server) as client,
    ):
        cube, bearer = tensors(file=CUBE), {"Authorization": f"Bearer {key}"}
        server.client.headers.update(bearer)
        assert client.is_server_live()
        assert client.is_server_ready()
        assert refusal(client.get_server_metadata)[0] == 401
        assert refusal(client.infer, "parts", cube)[0] == 401

        def status(inputs, **options):
            server.wait_for_metric("pointserve_requests_in_flight", 0)
            return refusal(client.infer, "parts", inputs, headers=dict(bearer), **options)[0]

        assert status(tensors(file=CLOUD)) == 413
        assert status(tensors(points=read(CLOUD).points)) == 413
        padded = tensors(file=CUBE + b"\n" * 100_000)
        assert status(padded) == 413
        assert status(padded, request_compression_algorithm="deflate") == 413

        server.wait_for_metric("pointserve_requests_in_flight", 0)
        with server.begin_post("/v1/segment", content_length=9, **bearer):
            server.wait_for_metric("pointserve_requests_in_flight", 1)
            assert refusal(client.infer, "parts", cube, headers=dict(bearer))[0] == 429
        server.wait_for_metric("pointserve_requests_in_flight", 0)
        assert len(client.infer("parts", cube, headers=bearer).as_numpy("labels")) == 8
