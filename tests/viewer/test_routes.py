"""What the page asks of the server."""

import json

import httpx
import numpy as np
import pytest
from safetensors.numpy import load

from tests.conftest import ROOT
from tests.server.harness import CUBE, assert_problem, cloud_ply
from tests.viewer.conftest import MAX_POINTS

CHAIR = (ROOT / "examples/chair.obj").read_bytes()


def opened(reply):
    assert reply.headers["content-type"] == "application/octet-stream", reply.text
    length = int.from_bytes(reply.content[:8], "little")
    metadata = json.loads(reply.content[8 : 8 + length])["__metadata__"]
    return load(reply.content), json.loads(metadata["figure"]), json.loads(metadata["reply"])


@pytest.mark.parametrize("on", ["points", "faces"])
def test_a_view_agrees_with_the_other_outputs_and_compiles_nothing(server, on):
    def post(**query):
        query |= {"model": "parts", "on": on}
        return server.client.post("/v1/segment", params=query, content=CHAIR)

    start = len(server.lines)
    answered = post(output="view", attach="ply")
    arrays, figure, reply = opened(answered)
    whole = post().json()
    assert (figure["on"], figure["up"], figure["thinned"]) == (on, "y", False)
    assert len(arrays["rows"]) == len(arrays["triangles" if on == "faces" else "points"])
    assert arrays["labels"].tolist() == np.take(whole.pop("labels"), arrays["rows"]).tolist()
    np.testing.assert_allclose(
        arrays["confidence"], np.take(whole.pop("confidence"), arrays["rows"])
    )
    assert reply == whole | {"colors": server.client.get("/v1/models/parts").json()["colors"]}
    assert arrays["file"].tobytes() == post(output="ply").content
    server.logged(answered.headers["x-request-id"])
    assert not [line for line in server.lines[start:] if "[cache]" in line]


def test_an_inspection_gives_the_shape(server):
    arrays, figure, reply = opened(server.client.post("/v1/inspect?output=view", content=CUBE))
    assert reply == server.client.post("/v1/inspect", content=CUBE).json()
    assert arrays.keys() == {"points", "triangles", "rows"}
    points = figure["origin"] + arrays["points"] * figure["scale"]
    np.testing.assert_allclose(points[[0, 6]], [[0, 0, 0], [2, 1, 3]], atol=1e-6)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("inspect?output=ply", "json or view"),
        ("inspect?output=view&attach=ply", "unknown option"),
        ("segment?model=parts&attach=ply", "needs output=view"),
        ("segment?model=parts&output=view&attach=las&on=faces", "LAS has no faces"),
    ],
)
def test_options_that_do_not_go_together(server, target, words):
    assert_problem(server.client.post(f"/v1/{target}", content=CUBE), 422, "bad_parameter", words)


def test_geometry_has_the_keys_and_limits_of_any_upload(server):
    url = f"{server.url}/v1/inspect?output=view"
    assert_problem(httpx.post(url, content=CUBE, trust_env=False), 401, "unauthorized")
    assert_problem(server.client.post(url, content=cloud_ply(MAX_POINTS + 1)), 413, "too_large")


@pytest.mark.parametrize("path", ["/", "/docs", "/static/main.js", "/static/village.laz"])
def test_pages_are_open_under_a_policy_and_sent_once(server, path):
    reply = httpx.get(server.url + path, trust_env=False)
    assert reply.status_code == 200
    policy = reply.headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in policy
    again = server.client.get(path, headers={"If-None-Match": reply.headers["etag"]})
    assert (again.status_code, again.content) == (304, b"")


@pytest.mark.parametrize("name", ["make_shapes.py", "routes.py", "..%2Froutes.py", "nothing.js"])
def test_only_listed_files_are_served(server, name):
    assert_problem(server.client.get(f"/static/{name}"), 404, "unknown_route")
