"""The job routes, on one real server with small limits."""

import gzip
import hashlib
import re
from datetime import datetime, timedelta
from functools import partial

import httpx
import jsonschema
import pytest

from tests.server.faults import CRASH, HOLD
from tests.server.harness import CUBE, Server, assert_problem, cloud_ply, read_reply
from tests.server.jobs import faults
from tests.server.jobs.clients import CLOUD, files_in, once, result, status, submit

MIB = 1 << 20
KEY, OTHER_KEY = "the-first-of-two-keys", "the-second-of-two-keys"
LIMITS = {
    "--max-bytes": "1MiB",
    "--max-job-bytes": "4MiB",
    "--max-job-points": 300_000,
    "--max-job-disk": "12MiB",
    "--max-jobs": 3,
    "--job-deaths": 2,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the faults' switches, and the jobs."""
    return tmp_path_factory.mktemp("jobs")


@pytest.fixture(scope="module")
def running(model_folders, tiled, folder):
    models = model_folders["kinds"], model_folders["parts"], tiled
    options = [word for pair in LIMITS.items() for word in pair]
    arguments = *models, *options, "--data-dir", folder, "--threads", 1
    keys = {"POINTSERVE_API_KEYS": f"{KEY},{OTHER_KEY}"}
    with Server(*arguments, env=keys, prelude=faults.prelude(folder)) as server:
        server.client.headers["Authorization"] = f"Bearer {KEY}"
        server.begin_post = partial(server.begin_post, Authorization=f"Bearer {KEY}")
        yield server


@pytest.fixture
def server(running, folder):
    """After each test, deleting its jobs must leave nothing behind."""
    made = []

    def note(reply):
        if reply.status_code == 202:
            made.append(reply.url.join(reply.headers["location"]))

    running.client.event_hooks["response"] = [note]
    yield running
    for switch in ("hold", "pace"):
        (folder / switch).unlink(missing_ok=True)
    for url in made * 2:
        running.client.delete(url)
    running.wait_for_metric("pointserve_job_disk_bytes", 0)
    assert (running.metric("pointserve_jobs"), files_in(folder)) == (0, [])


def form(content, name="scan.ply", **fields):
    request = httpx.Request("POST", "http://x", data=fields, files={"file": (name, content)})
    return request.read(), {"Content-Type": request.headers["content-type"]}


@pytest.mark.parametrize(
    ("route", "query"),
    [
        ("classify", {"model": "kinds", "top_k": 2}),
        ("segment", {"model": "parts"}),
        ("segment", {"model": "parts", "output": "ply", "recolor": True}),
        ("segment", {"model": "tiled", "output": "laz", "units": "m"}),
        ("inspect", {}),
    ],
)
def test_a_job_gives_what_the_direct_route_does(server, route, query):
    direct = server.client.post(f"/v1/{route}", params=query, content=CLOUD).raise_for_status()
    id = submit(server, **(query or {"task": "inspect"}))
    reply = result(server, id)
    assert reply.content == direct.content
    for header in ("content-type", "content-length", "content-disposition"):
        assert reply.headers.get(header) == direct.headers.get(header)
    job = status(server, id)
    assert (job["progress"], job["points"], job["result_bytes"]) == (1, 600, len(reply.content))
    assert sum((job["counts"] or {}).values()) == (600 if route == "segment" else 0)
    finished, expires = (
        datetime.fromisoformat(job[f"{key}_at"]) for key in ("finished", "expires")
    )
    assert abs(expires - finished - timedelta(days=1)) < timedelta(seconds=1)
    assert re.fullmatch("[0-9a-f]{32}", id)


def test_a_file_past_the_direct_limit_is_taken_in_any_wrapping(server):
    data = cloud_ply(200_000)
    refusal = server.client.post("/v1/segment?model=parts", content=data)
    assert_problem(refusal, 413, "too_large")
    body, headers = form(data)
    packed = {"Content-Encoding": "gzip"}
    chunks = (body[at : at + 70_001] for at in range(0, len(body), 70_001))
    results = set()
    for content, sent in (
        (data, None),
        (chunks, headers),
        (gzip.compress(data, 1), None),
        (gzip.compress(body, 1), headers | packed),
    ):
        id = submit(server, content, sent, model="parts", output="ply")
        results.add(result(server, id).content)
        assert server.client.delete(f"/v1/jobs/{id}").status_code == 204
    assert len(results) == 1


def test_the_name_in_a_form_is_a_hint_of_the_format(server):
    floats = CLOUD.partition(b"end_header\n")[2]
    id = submit(server, *form(floats, "../" * 200 + "sweep.bin"), model="parts")
    assert "a .bin file does not say" in once(server, id, state="failed")["error"]["detail"]


@pytest.mark.parametrize(
    ("query", "code", "words"),
    [
        ("", "bad_parameter", "kinds, parts, tiled"),
        ("task=segmentation", "bad_parameter", "parts, tiled"),
        ("task=paint", "bad_parameter", "inspect"),
        ("task=classification&model=parts", "wrong_task", "parts does segmentation"),
        ("task=inspect&model=parts", "bad_parameter", "unknown option"),
        ("model=nothing", "unknown_model", "nothing"),
        ("model=parts&colour=red", "bad_parameter", "colour"),
        ("model=parts&output=las&on=faces", "bad_parameter", "LAS has no faces"),
    ],
)
def test_a_bad_query_is_refused_before_the_body_is_sent(server, query, code, words):
    with server.begin_post(f"/v1/jobs?{query}", Content_Length=MIB) as connection:
        reply = read_reply(connection)
    assert_problem(reply, 404 if code == "unknown_model" else 422, code, words)


def test_a_bad_body_is_refused_and_leaves_nothing(server):
    body, headers = form(CLOUD)
    packed = {"Content-Encoding": "gzip"}
    for content, sent, http, code in (
        (*form(CLOUD, model="parts"), 422, "bad_parameter"),
        (body[:-20], headers, 422, "truncated"),
        (gzip.compress(CLOUD)[:-20], packed, 422, "truncated"),
        (gzip.compress(bytes(5 * MIB)), packed, 413, "too_large"),
        (bytes(5 * MIB), None, 413, "too_large"),
        (iter([bytes(MIB)] * 5), None, 413, "too_large"),
    ):
        reply = server.client.post("/v1/jobs?model=parts", content=content, headers=sent)
        assert_problem(reply, http, code)


@pytest.mark.parametrize(
    ("content", "query", "code"),
    [
        (CLOUD[:-5], {}, "truncated"),
        (b"", {}, "no_points"),
        (CLOUD, {"on": "faces"}, "needs_mesh"),
        (cloud_ply(300_001), {}, "too_large"),
        (CLOUD, {"top_k": CRASH}, "internal_error"),
        (CLOUD, {"top_k": faults.GPU}, "device_failed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_job_that_cannot_be_done_fails_with_its_cause(server, folder, content, query, code):
    id = submit(server, content, model="parts", **query)
    error = once(server, id, state="failed")["error"]
    assert (error["code"], "secret" in error["detail"], files_in(folder)) == (code, False, [])
    assert_problem(server.client.get(f"/v1/jobs/{id}/result"), 409, "not_done", error["detail"])


def test_progress_rises_while_small_requests_pass_and_a_cancel_stops_it(server, folder):
    faults.set_pace(folder, 0)
    id = submit(server, cloud_ply(3000), model="tiled", units="m")
    waiting = submit(server, model="kinds")
    last = once(server, id, state="running", stage="infer", points=3000)["progress"]
    for samples in (2, 4, 6):
        faults.set_pace(folder, samples)
        server.wait_for(lambda last=last: status(server, id)["progress"] > last, "progress")
        last = status(server, id)["progress"]
        assert server.client.post("/v1/classify", content=CUBE).is_success
    assert (0 < last < 1, status(server, waiting)["state"]) == (True, "queued")
    assert_problem(server.client.get(f"/v1/jobs/{id}/result"), 409, "not_done", "running")

    assert server.client.delete(f"/v1/jobs/{id}").json()["state"] == "cancelled"
    faults.set_pace(folder, 7)  # Were it to go on, it would hold up the next job for ever.
    once(server, waiting, state="done")
    assert files_in(folder) == [f"{waiting}.result"]
    assert_problem(server.client.get(f"/v1/jobs/{id}/result"), 409, "not_done", "cancelled")
    assert server.metric("pointserve_jobs", state="cancelled") == 1
    assert server.client.delete(f"/v1/jobs/{id}").status_code == 204
    assert_problem(server.client.get(f"/v1/jobs/{id}"), 404, "unknown_job")


def test_the_queue_is_bounded_and_a_cancel_makes_room(server, folder):
    (folder / "hold").touch()
    *_, last = (submit(server, model="parts", top_k=HOLD) for _ in range(3))
    assert_problem(server.client.post("/v1/jobs?model=parts", content=CLOUD), 429, "overloaded")
    assert server.client.delete(f"/v1/jobs/{last}").json()["started_at"] is None
    submit(server, model="parts")


def test_an_upload_goes_to_disk_as_it_comes_and_counts_against_the_cap(server, folder):
    with server.begin_post("/v1/jobs?model=parts", Content_Length=4 * MIB) as first:
        first.sendall(bytes(3 * MIB))
        sizes = lambda: [path.stat().st_size for path in folder.glob("jobs/*.input")]  # noqa: E731
        server.wait_for(lambda: sum(sizes()) >= MIB, "the upload to reach the disk")
        with server.begin_post("/v1/jobs?model=parts", Content_Length=2 * MIB) as second:
            assert_problem(read_reply(second), 507, "disk_full", "12,582,912 bytes")
        chunked = server.client.post("/v1/jobs?model=parts", content=iter([bytes(MIB)] * 2))
        assert_problem(chunked, 507, "disk_full")
    server.wait_for_metric("pointserve_job_disk_bytes", 0)
    submit(server, bytes(2 * MIB), model="parts")


def test_a_download_outlasts_the_removal_of_its_job(server):
    id = submit(server, cloud_ply(300_000), model="parts", output="ply")
    whole = result(server, id).content
    with server.client.stream("GET", f"/v1/jobs/{id}/result") as download:
        assert server.client.delete(f"/v1/jobs/{id}").status_code == 204
        assert download.read() == whole


@pytest.mark.parametrize("id", ["0" * 32, "spare", "%00", "%ff", "'%20OR%201=1"])
def test_an_unknown_id_is_unknown_on_every_route(server, id):
    for method, path in (("GET", id), ("GET", f"{id}/result"), ("DELETE", id)):
        assert_problem(server.client.request(method, f"/v1/jobs/{path}"), 404, "unknown_job")


def test_a_key_sees_only_its_own_jobs_and_is_not_stored(server, folder):
    id = submit(server, model="parts")
    before = result(server, id).content
    for method, path in (("GET", id), ("GET", f"{id}/result"), ("DELETE", id)):
        for key, http, code in ((OTHER_KEY, 404, "unknown_job"), ("none", 401, "unauthorized")):
            headers = {"Authorization": f"Bearer {key}"}
            reply = server.client.request(method, f"/v1/jobs/{path}", headers=headers)
            assert_problem(reply, http, code)
    assert result(server, id).content == before
    stored = b"".join(path.read_bytes() for path in folder.glob("jobs/*"))
    assert id.encode() in stored
    assert KEY.encode() not in stored
    assert hashlib.sha256(KEY.encode()).hexdigest().encode() not in stored


def test_replies_are_as_the_document_describes(server, folder):
    document = server.client.get("/openapi.json").json()

    def checked(method, route, id="", **request):
        reply = server.client.request(method, route.format(id=id), **request)
        described = document["paths"][route][method]["responses"][str(reply.status_code)]
        assert all(name in reply.headers for name in described.get("headers", ()))
        if reply.content:
            schema = described["content"][reply.headers["content-type"]]["schema"]
            schema = schema | {"components": document["components"]}
            jsonschema.Draft202012Validator(schema).validate(reply.json())
        return reply

    (folder / "hold").touch()
    query = {"model": "parts", "top_k": HOLD}
    held, done = (checked("post", "/v1/jobs", params=query, content=CLOUD).json() for _ in "12")
    assert checked("delete", "/v1/jobs/{id}", held["id"]).status_code == 200
    (folder / "hold").unlink()
    once(server, done["id"], state="done")
    for id in (held["id"], done["id"], "unknown"):
        checked("get", "/v1/jobs/{id}", id)
        checked("get", "/v1/jobs/{id}/result", id)
        checked("delete", "/v1/jobs/{id}", id)
