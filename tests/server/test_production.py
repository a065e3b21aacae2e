"""One server as it would be deployed: keys, nginx under a prefix, changing models, and a stop."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Event

import httpx
import openapi_spec_validator
import pytest

from pointserve.server.guard import is_open
from tests.conftest import ROOT
from tests.server.harness import (
    CUBE,
    PATIENCE,
    Server,
    assert_problem,
    free_port,
    program,
    read_reply,
    wait_for,
)

KEY = "0123456789abcdef0123"
BEARER = {"Authorization": f"Bearer {KEY}"}
PAGE = "https://app.example"
SEGMENT = "/v1/segment?model=parts"
MAX_REQUESTS = 8


@pytest.fixture(scope="module")
def models(model_folders, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    shutil.copytree(model_folders["parts"], folder / "parts")
    return folder


@pytest.fixture(scope="module")
def keyed(models):
    options = ["--models-dir", models, "--models-poll", 0.05, "--root-path", "/pointserve"]
    options += ["--cors-origins", PAGE, "--shutdown-delay", PATIENCE, "--threads", 1]
    options += ["--max-requests", MAX_REQUESTS]
    with Server("parts", *options, env={"POINTSERVE_API_KEYS": f"{KEY},{KEY[::-1]}"}) as server:
        server.client.headers.update(BEARER)
        yield server


@pytest.fixture
def stranger(keyed):
    with httpx.Client(base_url=keyed.url, timeout=PATIENCE, trust_env=False) as client:
        yield client


def test_every_route_needs_a_key_but_the_probes_and_the_pages(keyed, stranger):
    document = stranger.get("/openapi.json").json()
    openapi_spec_validator.validate(document)
    assert "parts" not in str(document["paths"]["/v1/segment"])
    opened = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
    assert set(filter(is_open, document["paths"])) == opened
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            for prefix in ("", "/pointserve"):
                reply = stranger.request(method, prefix + re.sub(r"{\w+}", "parts", path))
                assert reply.status_code == (200 if path in opened else 401), path
            assert ("security" in operation) == (path not in opened)
            assert (
                reply.headers["content-type"]
                in (operation["responses"][str(reply.status_code)]["content"])
            )
    assert stranger.get("/docs").is_success


def test_a_wrong_key_is_refused_before_the_body_and_no_key_is_logged(keyed):
    with keyed.begin_post(SEGMENT, Content_Length=999, Authorization=f"Bearer {KEY}4") as sending:
        reply = read_reply(sending)
    assert_problem(reply, 401, "unauthorized")
    assert reply.headers["www-authenticate"] == "Bearer"
    reply = keyed.client.post(SEGMENT, content=CUBE, headers={"Host": "any.example"})
    assert reply.is_success
    keyed.logged(reply.headers["x-request-id"])
    assert not any(KEY in line for line in keyed.lines)


def test_a_full_server_checks_the_key_first(keyed):
    with ExitStack() as uploads:
        for _ in range(MAX_REQUESTS):
            uploads.enter_context(keyed.begin_post(SEGMENT, Content_Length=999, **BEARER))
        keyed.wait_for_metric("pointserve_requests_in_flight", MAX_REQUESTS)
        for size, status in ((999, 429), (10**12, 413)):
            for key, expected in (
                (BEARER, status),
                ({}, 401),
                ({"Authorization": "Bearer é"}, 401),
            ):
                with keyed.begin_post(SEGMENT, Content_Length=size, **key) as sending:
                    assert read_reply(sending).status_code == expected
    keyed.wait_for_metric("pointserve_requests_in_flight", 0)


def test_only_the_listed_origin_may_read_replies(stranger):
    asking = {"Access-Control-Request-Method": "POST"}
    asking["Access-Control-Request-Headers"] = "authorization"
    for origin, allowed in ((PAGE, PAGE), ("https://other.example", None)):
        for reply in (
            stranger.options(SEGMENT, headers=asking | {"Origin": origin}),
            stranger.post(SEGMENT, content=CUBE, headers={"Origin": origin}),
            stranger.post(SEGMENT, content=CUBE, headers=BEARER | {"Origin": origin}),
        ):
            assert reply.headers.get("access-control-allow-origin") == allowed


@pytest.fixture
def proxied(keyed, tmp_path):
    """A client of nginx, set up as the manual says."""
    manual = (ROOT / "docs/security.md").read_text()
    given = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1]
    port = free_port()
    given = given.replace("127.0.0.1:8000", f"127.0.0.1:{keyed.port}")
    given = given.replace("listen 8080", f"listen 127.0.0.1:{port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
    (settings := tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}\n"
        f"http {{ access_log off; {folders}\n{given}}}"
    )
    base = f"http://127.0.0.1:{port}/pointserve"
    with (
        subprocess.Popen([program("nginx"), "-e", "stderr", "-c", settings]) as nginx,
        httpx.Client(base_url=base, headers=BEARER, timeout=PATIENCE, trust_env=False) as client,
    ):

        def answers():
            assert nginx.poll() is None
            with suppress(httpx.ConnectError):
                return client.get("/readyz").is_success

        try:
            wait_for(answers, "nginx")
            yield client
        finally:
            nginx.kill()


def test_behind_nginx_under_a_prefix(keyed, proxied):
    padded = (CUBE + b"#").ljust(2 << 20, b"x")  # over nginx's own limit
    direct = keyed.client.post(SEGMENT, content=CUBE).json()
    for sent in ({"content": CUBE}, {"files": {"file": padded}}, {"content": [CUBE]}):
        assert proxied.post(SEGMENT, **sent).json() == direct
    assert_problem(proxied.get("/v1/models", headers={"Authorization": ""}), 401, "unauthorized")
    # nginx ends a connection whose upload was refused part-way, so it must not be used again.
    early = proxied.post("/v1/segment?model=none", content=padded, headers={"Connection": "close"})
    assert_problem(early, 404, "unknown_model")
    assert proxied.get("/v2/models/none").json()["error"]
    assert proxied.get("/openapi.json").json()["servers"] == [{"url": "/pointserve"}]
    for page in map(proxied.get, ("/", "/docs")):
        links = re.findall(r'(?:src|href)="(?!data:|#|https:)([^"]+)"', page.text)
        assert all(proxied.get(page.url.join(link)).is_success for link in links)


def test_models_change_under_a_stream_of_requests(keyed, models, model_folders):
    def confidence():
        reply = keyed.client.post(SEGMENT, content=CUBE)
        assert reply.is_success, reply.text
        return round(reply.json()["confidence"][0], 3)

    def stream():
        while not done.wait(0.02):
            seen.add(confidence())

    def failing():
        return keyed.metric("pointserve_model_load_failed", model="parts")

    old, done, seen = confidence(), Event(), set()
    with ThreadPoolExecutor(1) as pool:
        streaming = pool.submit(stream)
        try:
            shutil.copy(model_folders["other-parts"] / "model.json", models / "parts")
            keyed.wait_for(failing, "the failure")
            assert "damaged" in keyed.client.get("/v1/models/parts").json()["update_error"]
            assert confidence() == old
            shutil.copy(model_folders["other-parts"] / "weights.safetensors", models / "parts")
            keyed.wait_for(lambda: not failing(), "the new version")
            new = confidence()

            shutil.copytree(model_folders["kinds"], models / "kinds")
            keyed.wait_for_metric("pointserve_model_info", 1, model="kinds")
            accepted = keyed.begin_post("/v1/classify", Content_Length=len(CUBE), **BEARER)
            keyed.wait_for(lambda: keyed.metric("pointserve_buffered_bytes"), "its admission")
            shutil.rmtree(models / "kinds")
            keyed.wait_for(lambda: keyed.client.get("/v1/models/kinds").is_error, "the removal")
            with accepted:
                accepted.sendall(CUBE)
                assert read_reply(accepted).json()["model"] == "kinds"
        finally:
            done.set()
        streaming.result()
    assert new != old
    assert seen <= {old, new}
    assert any("old one goes on serving" in entry["message"] for entry in keyed.log)


def test_a_stop_fails_readiness_first_and_serves_on_meanwhile(keyed):
    keyed.terminate()
    assert_problem(keyed.client.get("/readyz"), 503, "not_ready", "stopping")
    assert keyed.client.get("/healthz").is_success
    reply = keyed.client.post(SEGMENT, content=CUBE)
    assert (reply.status_code, reply.headers["connection"]) == (200, "close")
