"""A request's id, timing, log line and metrics."""

import subprocess

import pytest

from tests.server.harness import CUBE, Server, cloud_ply, program

SEGMENT = "/v1/segment?model=parts"
STAGES = ["upload", "queue", "read", "prepare", "infer", "carry", "write"]


def test_server_timing_has_each_stage_within_the_total(server):
    header = server.client.post(SEGMENT, content=CUBE).headers["server-timing"]
    timings = {k: float(v) for k, v in (entry.split(";dur=") for entry in header.split(", "))}
    assert list(timings) == [*STAGES, "total"]
    total = timings.pop("total")
    assert 0 < sum(timings.values()) <= total + 0.05  # Each is rounded to 0.01 ms.


def test_the_log_line_carries_the_clients_request_id(server):
    cloud = cloud_ply(700)
    reply = server.client.post(SEGMENT, content=cloud, headers={"X-Request-ID": "trace-42"})
    assert reply.headers["x-request-id"] == "trace-42"
    (entry,) = server.logged("trace-42")
    expected = {"route": "/v1/segment", "status": 200, "model": "parts", "points": 700}
    assert (expected | {"bytes": len(cloud), "level": "info"}).items() <= entry.items()


def test_a_healthy_server_warns_of_nothing(model_folders):
    with Server(model_folders["parts"]) as server:
        for path in ("/", "/docs", "/openapi.json", "/metrics", "/v1/models"):
            server.client.get(path).raise_for_status()
        server.client.post(SEGMENT, content=cloud_ply(700)).raise_for_status()
    assert server.log
    assert [entry for entry in server.log if entry["level"] != "info"] == []
    assert len(server.log) == len(server.lines)


@pytest.mark.parametrize("given", ["", 'a" injected=1', "x" * 200])
def test_an_unusable_request_id_is_replaced(server, given):
    replies = [server.client.get("/v1/models", headers={"X-Request-ID": given}) for _ in range(2)]
    first, second = (reply.headers["x-request-id"] for reply in replies)
    assert first != second
    assert first.isalnum()


def test_a_path_stays_text_in_the_log(server):
    reply = server.client.get("/a%0Ab%1B%s")
    (entry,) = server.logged(reply.headers["x-request-id"])
    assert entry["message"].isprintable()
    assert (entry["route"], entry["code"]) == ("unknown", "unknown_route")


def test_metrics_count_what_happened(server):
    def counts():
        def metric(name, **labels):
            return server.metric(f"pointserve_{name}", model="other-parts", **labels)

        return [
            metric("requests_total", route="/v1/segment", status="200"),
            metric("requests_total", route="/v1/segment", status="422"),
            metric("request_duration_seconds_count"),
            metric("request_points_sum"),
            metric("batch_size_count"),
            metric("stage_duration_seconds_count", stage="read"),
            metric("stage_duration_seconds_count", stage="infer"),
        ]

    before = counts()
    for content in (cloud_ply(300), cloud_ply(400), b"nothing"):
        server.client.post("/v1/segment?model=other-parts", content=content)
    assert [b - a for a, b in zip(before, counts(), strict=True)] == [2, 1, 2, 700, 2, 3, 2]
    assert server.metric("pointserve_model_info", task="segmentation") == 2
    assert server.metric("pointserve_build_info") == 1


def test_no_label_takes_its_value_from_a_client(server):
    server.client.get("/v1/models/intruder")
    server.client.get("/intruder")
    server.client.put("/v1/models/intruder")
    server.client.post("/v1/segment?model=intruder", content=CUBE)
    server.client.post(f"{SEGMENT}&format=intruder", files={"file": ("intruder.obj", CUBE)})
    assert "intruder" not in server.client.get("/metrics").text
    assert server.metric("pointserve_requests_total", route="/v1/models/{name}", status="404") > 0


def test_promtool_finds_nothing_wrong(server):
    server.client.post(SEGMENT, content=CUBE)
    done = subprocess.run(
        [program("promtool"), "check", "metrics"],
        input=server.client.get("/metrics").content,
        capture_output=True,
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")
