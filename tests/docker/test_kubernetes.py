"""The Kubernetes manifest: valid by the API's own schemas, and true to the server."""

import copy

import kubernetes_validate
import pytest
import yaml

from pointserve.server.settings import Settings
from tests.conftest import ROOT
from tests.server.harness import CUBE, Server, assert_problem, tiny_model

ITEMS = yaml.safe_load((ROOT / "docker/kubernetes.yaml").read_text())["items"]


def of_kind(*kinds):
    return [item for item in ITEMS if item["kind"] in kinds]


DIRECT, JOBS = of_kind("Deployment", "StatefulSet")
(CONTAINER,) = DIRECT["spec"]["template"]["spec"]["containers"]
VARIABLES = {each["name"]: each["value"] for each in CONTAINER["env"]}


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_every_object_fits_its_schema(version):
    for item in ITEMS:
        kubernetes_validate.validate(item, version, strict=True)


def test_the_schemas_notice_a_misspelt_key():
    broken = copy.deepcopy(DIRECT)
    broken["spec"]["template"]["spec"]["containers"][0]["livenesProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(broken, "1.37", strict=True)


def test_each_service_reaches_one_workload():
    for service in of_kind("Service"):
        selector = service["spec"]["selector"].items()
        reached = [
            each["metadata"]["name"]
            for each in (DIRECT, JOBS)
            if selector <= each["spec"]["template"]["metadata"]["labels"].items()
        ]
        assert reached == [service["metadata"]["name"]]
    (autoscaler,) = of_kind("HorizontalPodAutoscaler")
    assert autoscaler["spec"]["scaleTargetRef"]["name"] == DIRECT["metadata"]["name"]


@pytest.mark.parametrize("workload", [DIRECT, JOBS], ids=["direct", "jobs"])
def test_pods_fit_the_image_and_the_shutdown(workload):
    pod = workload["spec"]["template"]["spec"]
    stop = [float(VARIABLES[f"POINTSERVE_SHUTDOWN_{part}"]) for part in ("DELAY", "TIMEOUT")]
    assert pod["terminationGracePeriodSeconds"] > sum(stop)
    assert f"USER {pod['securityContext']['runAsUser']}" in (ROOT / "docker/Dockerfile").read_text()
    claims = [each["metadata"] for each in workload["spec"].get("volumeClaimTemplates", [])]
    volumes = {each["name"] for each in [*pod["volumes"], *claims]}
    assert volumes == {each["name"] for each in CONTAINER["volumeMounts"]}
    assert CONTAINER["ports"][0]["containerPort"] == Settings.port


def test_the_volume_holds_what_jobs_may_take():
    (claim,) = JOBS["spec"]["volumeClaimTemplates"]
    size = claim["spec"]["resources"]["requests"]["storage"]
    assert int(size.removesuffix("Gi")) << 30 > Settings.max_job_disk


def test_a_server_with_a_direct_pods_settings_passes_its_probes_and_takes_no_jobs(tmp_path):
    key = "a-key-that-is-long-enough"
    (keys := tmp_path / "keys").write_text(key)
    assert {f"POINTSERVE_{name.upper()}" for name in vars(Settings)} >= VARIABLES.keys()
    # A file stands in for the read-only /data, which would not stop root.
    variables = VARIABLES | {"POINTSERVE_API_KEYS_FILE": keys, "XDG_DATA_HOME": keys}
    with Server(tiny_model(tmp_path / "parts", "segmentation"), env=variables) as server:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            path = CONTAINER[probe]["httpGet"]["path"]
            assert server.client.get(path, headers={"Host": "10.0.0.7:8000"}).status_code == 200
        assert server.client.post("/v1/segment", content=CUBE).status_code == 401
        server.client.headers["Authorization"] = f"Bearer {key}"
        assert server.client.post("/v1/segment", content=CUBE).status_code == 200
        refused = server.client.post("/v1/jobs?model=parts", content=CUBE)
        assert_problem(refused, 503, "jobs_unavailable")
