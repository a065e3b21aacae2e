"""The alert rules and the dashboard, against a real Prometheus and a real server."""

import json
import math
import re
import subprocess
import time
from contextlib import suppress

import httpx
import pytest
import yaml

from tests.conftest import ROOT
from tests.server.harness import CUBE, Server, free_port, program, tiny_model, wait_for

PROMETHEUS = ROOT / "docker/prometheus"
GRAFANA = ROOT / "docker/grafana"
DASHBOARD = json.loads((GRAFANA / "dashboards/pointserve.json").read_text())
RULES = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]
RULE_TESTS = ROOT / "tests/docker/alerts_test.yml"


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "config", "--syntax-only", PROMETHEUS / "prometheus.yml"),
        ("test", "rules", RULE_TESTS),
    ],
    ids=["config", "rules"],
)
def test_promtool(arguments):
    subprocess.run([program("promtool"), *arguments], check=True)


def test_every_alert_is_seen_to_fire():
    groups = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    cases = [case for group in groups for case in group["alert_rule_test"] if "exp_alerts" in case]
    assert {case["alertname"] for case in cases} == {rule["alert"] for rule in RULES}


def test_the_dashboard_uses_the_provisioned_data_source():
    (source,) = yaml.safe_load((GRAFANA / "datasources/prometheus.yaml").read_text())["datasources"]
    users = [*DASHBOARD["panels"], *DASHBOARD["templating"]["list"]]
    assert {user["datasource"]["uid"] for user in users} == {source["uid"]}


@pytest.fixture
def watched(tmp_path):
    """A keyed server, and a client of a Prometheus that scrapes it as the shipped settings say."""
    executable = program("prometheus")
    # No GPU is at hand, so the server is told what it holds there. The rest is real.
    gpu = "from pointserve.models import device; device.gpu_memory = lambda: {'cuda:0': 1 << 30}"
    (key := tmp_path / "key").write_text("0123456789abcdef\n")
    model = tiny_model(tmp_path / "parts", "segmentation")
    with Server(model, "--api-keys-file", key, prelude=gpu) as server:
        server.client.headers["Authorization"] = f"Bearer {key.read_text().strip()}"
        settings = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
        settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        settings["rule_files"] = [str(PROMETHEUS / name) for name in settings["rule_files"]]
        settings["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{server.port}"]
        settings["scrape_configs"][0]["authorization"]["credentials_file"] = str(key)
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
        address = f"127.0.0.1:{free_port()}"
        command = [executable, f"--config.file={tmp_path}/prometheus.yml"]
        command += [f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address={address}"]
        with (
            subprocess.Popen(command) as prometheus,
            httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as client,
        ):
            try:
                yield server, client
            finally:
                prometheus.kill()


def has_data(prometheus, expression):
    with suppress(httpx.ConnectError):
        reply = prometheus.get("/api/v1/query", params={"query": expression})
        if reply.status_code != 503:  # still starting
            series = reply.raise_for_status().json()["data"]["result"]
            return any(math.isfinite(float(each["value"][1])) for each in series)
    return False


def test_every_dashboard_query_and_alert_gets_data(watched):
    server, prometheus = watched
    (variable,) = DASHBOARD["templating"]["list"]
    empty = {
        target["expr"].replace("$model", variable["allValue"]).replace("$__rate_interval", "1m")
        for panel in DASHBOARD["panels"]
        for target in panel["targets"]
    }
    # With its comparison turned into one that always holds, a rule shows whether it sees anything.
    empty |= {re.sub(r"(>|==) [\d.]+", "> -1", rule["expr"]) for rule in RULES}
    empty.add(re.fullmatch(r"label_values\((\w+), model\)", variable["query"])[1])

    def all_have_data():
        assert server.client.post("/v1/segment", content=CUBE).is_success
        time.sleep(0.5)
        empty.difference_update([query for query in empty if has_data(prometheus, query)])
        return not empty

    with suppress(AssertionError):
        wait_for(all_have_data, "data", patience=120)
    assert not empty
    assert has_data(prometheus, 'up{job="pointserve"} == 1')
