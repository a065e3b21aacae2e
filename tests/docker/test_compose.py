"""The compose files, as Docker Compose itself resolves them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from pointserve.server.settings import Settings
from tests.conftest import ROOT
from tests.server.harness import program

FILES = {"gpu": "compose.yaml", "cpu": "compose.cpu.yaml"}


@pytest.fixture
def resolve(tmp_path):
    """Resolves a copy of the files, so that a developer's own `.env` plays no part."""
    folder = shutil.copytree(ROOT / "docker", tmp_path / "docker")
    plugin = shutil.which("docker") and subprocess.run(["docker", "compose"], capture_output=True)
    has_plugin = plugin and plugin.returncode == 0
    compose = ["docker", "compose"] if has_plugin else [program("docker-compose")]

    def resolve(target, dotenv=None, part="services"):
        (folder / ".env").unlink(missing_ok=True)
        if dotenv:
            (folder / ".env").write_text(dotenv)
        command = [*compose, "--file", folder / FILES[target], "config", "--format", "json"]
        clean = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        return json.loads(subprocess.check_output(command, env=clean))[part]

    return resolve


@pytest.mark.parametrize("target", FILES)
def test_the_defaults_are_safe_and_complete(resolve, target):
    services = resolve(target)
    assert services.keys() == {"pointserve", "prometheus", "grafana"}
    for service in services.values():
        assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
        assert not any("PASSWORD" in name for name in service.get("environment", {}))
        binds = [volume["source"] for volume in service["volumes"] if volume["type"] == "bind"]
        assert all(Path(source).is_dir() for source in binds)
    grafana = services["grafana"]["environment"]
    assert grafana["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert grafana["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"

    server = services["pointserve"]
    build = server["build"]
    assert f" AS {target}\n" in Path(build["context"], build["dockerfile"]).read_text()
    assert (build["target"], server["read_only"]) == (target, True)
    minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", server["stop_grace_period"]).groups()
    assert 60 * int(minutes) + int(seconds) > Settings.shutdown_timeout
    devices = server.get("deploy", {}).get("resources", {}).get("reservations", {}).get("devices")
    gpu = {"driver": "nvidia", "device_ids": ["0"], "capabilities": ["gpu"]}
    assert devices == ([gpu] if target == "gpu" else None)


@pytest.mark.parametrize("target", FILES)
def test_an_operators_settings_take_effect(resolve, target, tmp_path):
    settings = "PUBLISH_API=0.0.0.0:80\nPUBLISH_GRAFANA=127.0.0.1:3333\nPOINTSERVE_MAX_BYTES=1GiB\n"
    services = resolve(target, f"{settings}POINTSERVE_PORT=1\nMODELS_FOLDER={tmp_path}\n")
    server = services["pointserve"]
    (port,) = server["ports"]
    assert (port["host_ip"], port["published"], port["target"]) == ("0.0.0.0", "80", 8000)
    assert server["environment"]["POINTSERVE_MAX_BYTES"] == "1GiB"
    assert server["environment"]["POINTSERVE_PORT"] == "8000"
    assert (server["volumes"][0]["source"], server["volumes"][0]["read_only"]) == (
        str(tmp_path),
        True,
    )
    assert services["grafana"]["ports"][0]["published"] == "3333"


@pytest.mark.parametrize("target", FILES)
def test_it_goes_without_keys_only_on_loopback_and_prometheus_has_a_key(resolve, target):
    for dotenv, value in (("", "127.0.0.1:8000"), ("PUBLISH_API=0.0.0.0:80\n", "0.0.0.0:80")):
        services = resolve(target, dotenv)
        assert services["pointserve"]["environment"]["POINTSERVE_ALLOW_KEYLESS"] == value
    assert "KEYLESS" not in (ROOT / "docker/Dockerfile").read_text()

    (job,) = yaml.safe_load((ROOT / "docker/prometheus/prometheus.yml").read_text())[
        "scrape_configs"
    ]
    name = job["static_configs"][0]["targets"][0].partition(":")[0]
    assert name in services["pointserve"]["environment"]["POINTSERVE_ALLOWED_HOSTS"].split(",")
    (mounted,) = services["prometheus"]["configs"]
    assert mounted["target"] == job["authorization"]["credentials_file"]
    for dotenv in ("POINTSERVE_API_KEYS=one\n", "POINTSERVE_API_KEYS=two,one\nSCRAPE_KEY=one\n"):
        assert resolve(target, dotenv, "configs")[mounted["source"]]["content"] == "one"


def test_the_index_of_cpu_builds_reaches_the_build(resolve):
    for value in ("", "file:///wheels"):
        build = resolve("cpu", value and f"TORCH_CPU_INDEX={value}\n")["pointserve"]["build"]
        assert build["args"] == {"TORCH_CPU_INDEX": value}
