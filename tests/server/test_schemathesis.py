"""schemathesis finds no 5xx, and no reply that departs from the OpenAPI document."""

import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.server.harness import PATIENCE, Server, environment

KEY = "a-key-that-is-long-enough"
# Not those of acceptance and rejection: a schema cannot say which bytes are a 3D file.
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "unsupported_method",
    "allow_header_conformance",
    "ignored_auth",
)


def run_schemathesis(server, folder, *arguments):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["--checks", ",".join(CHECKS), "--seed=1", "--no-shrink", "--continue-on-failure"]
    command += ["--suppress-health-check=all", f"--request-timeout={PATIENCE}", *arguments]
    variables = environment(
        SCHEMATHESIS_HOOKS="tests.server.schemathesis_hooks", PYTHONPATH=ROOT, no_proxy="127.0.0.1"
    )
    status = subprocess.run(command, cwd=folder, env=variables).returncode
    failures = [entry["exception"] for entry in server.log if "exception" in entry]
    assert not failures, "\n".join(failures)
    assert status == 0


def test_a_few_requests_to_each_route(server, tmp_path):
    run_schemathesis(server, tmp_path, "--phases=examples,fuzzing", "--max-examples=3")


@pytest.mark.long
def test_every_route(model_folders, tmp_path):
    models = model_folders["kinds"], model_folders["parts"]
    with Server(*models, "--threads", 1, env={"POINTSERVE_API_KEYS": KEY}) as server:
        server.client.headers["Authorization"] = bearer = f"Bearer {KEY}"
        run_schemathesis(server, tmp_path, "--max-examples=50", f"--header=Authorization: {bearer}")
        paths = server.client.get("/openapi.json").json()["paths"]
        # Refusals alone would show little.
        succeeded = {
            sample.labels["route"]
            for sample in server.samples()
            if sample.name == "pointserve_requests_total"
            and sample.labels["status"].startswith("2")
            and sample.value
        }
        assert paths.keys() <= succeeded
