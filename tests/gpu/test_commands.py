"""`pointserve doctor`, a GPU model's warm-up, and the command that runs the GPU benchmarks."""

import subprocess
import sys
from importlib.metadata import version

import pytest
import torch

from benchmarks.gpu import races
from benchmarks.gpu.__main__ import TESTS, checkout_environment
from pointserve import ops
from pointserve.models.device import DeviceError
from pointserve.models.engine import TorchScriptEngine
from pointserve.models.networks import PointTransformerSettings, PointTransformerV3Settings
from pointserve.ops import selfcheck
from pointserve.ops.cuda import KERNELS
from tests.conftest import ROOT

from .test_engine import one_value_off, spoiled

V1 = PointTransformerSettings(in_channels=6, channels=(8, 8), depths=(0, 0), neighbours=(4, 4))
V3 = PointTransformerV3Settings(
    strides=(),
    channels=(16,),
    depths=(1,),
    heads=(1,),
    patch_sizes=(32,),
    decoder_channels=(),
    decoder_depths=(),
    decoder_heads=(),
)
NETWORKS = "ptv1", "ptv2", "ptv3", "pct", "tritrans"


def command(capsys, *arguments):
    from pointserve.cli.main import main

    return main([*map(str, arguments)]), *capsys.readouterr()


@pytest.fixture
def folder(tmp_path):
    from tests.server.harness import tiny_model

    return tiny_model(tmp_path / "parts", "segmentation")


def test_doctor_prints_versions_and_every_check(capsys, folder):
    status, out, _ = command(capsys, "doctor", folder)
    lines = [line.split() for line in out.splitlines()]
    assert status == 0
    assert ["torch", version("torch")] in lines and "NVIDIA driver" in out and "NVRTC" in out
    assert all([name, "ok"] in lines for name in (*KERNELS, *NETWORKS, str(folder)))


def test_doctor_names_a_wrong_kernel_and_checks_the_rest(capsys, monkeypatch):
    monkeypatch.setattr(selfcheck, "_LARGEST", 400)
    with spoiled("group", one_value_off):
        status, out, _ = command(capsys, "doctor", "--device", "cpu")
    assert status == 1
    assert [line.split()[0] for line in out.splitlines() if "FAILED" in line] == ["group"]
    assert out.endswith("ok\n")


@pytest.mark.parametrize(
    ("network", "op"),
    [("ptv3", "patch_attention"), ("ptv3", "sparse_convolution"), ("tritrans", "linear")],
)
def test_a_wrong_fused_kernel_fails_its_network(network, op, monkeypatch):
    from pointserve.models.selfcheck import network_checks

    right = getattr(ops, op)
    monkeypatch.setattr(ops, op, lambda *given, **named: 0.9 * right(*given, **named))
    monkeypatch.setattr(TorchScriptEngine, "script", lambda self: None)
    checks = dict(network_checks(device="cpu", engine="torchscript", precision="fp32"))
    assert "values are wrong" in checks[network]()


def test_missing_gpu_is_one_line(capsys):
    status, _, error = command(capsys, "doctor", "--device", "cuda:99")
    assert status == 1 and error.count("\n") == 1 and "cannot use the device cuda:99" in error


def test_warm_up_compares_a_forward_pass(pretend_gpu, folder):
    from pointserve.models import load

    model = load(folder, device="cuda")
    model.warm_up()
    with (
        spoiled("pool_neighbours", lambda out: out + 1),
        pytest.raises(DeviceError, match="forward pass"),
    ):
        model.warm_up()


@pytest.mark.parametrize("precision", ["fp32", "half"])
def test_predict_on_a_gpu(pretend_gpu, folder, precision):
    from pointserve.models import load

    result = load(folder, device="cuda", precision=precision).predict(torch.rand(300, 3))
    assert result.labels.shape == (300,)


# What a bare PyTorch image lacks. In sys.modules, None makes an import fail.
ABSENT = (
    "pydantic fastapi starlette uvicorn httpx orjson prometheus_client platformdirs open3d laspy "
    "lazrs pypcd4 trimesh fast_simplification fpsample pykdtree"
)
COLLECT = f"""
import sys
sys.modules.update(dict.fromkeys({ABSENT.split()}))
import benchmarks.gpu.races, pointserve.ops, pytest
print(pointserve.ops.__file__)
sys.exit(pytest.main([*{TESTS[2:]}, "--collect-only"]))
"""


def test_gpu_tests_and_benchmarks_need_only_the_checkout(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", COLLECT],
        cwd=ROOT,
        env=checkout_environment(tmp_path),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.startswith(str(tmp_path))
    assert "test_any_k[cuda-1]" in run.stdout and "test_hardware" in run.stdout


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a host without a GPU")
def test_one_command_fails_without_a_gpu():
    command = [sys.executable, "-m", "benchmarks.gpu"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 1 and "cannot use the device cuda" in run.stderr


def test_benchmark_on_the_emulator(pretend_gpu, emulated, monkeypatch, capsys):
    """Each race first checks that its peer's answer is ours."""

    def check_only(race, seconds):
        race = race.quick()
        ((peer, work),) = race.peers.items()
        race.check({races.OURS: race.ours(), peer: race.checked.get(peer, work)()})
        ours, theirs = (1, 4) if race.work == "sampling" else (3, 20)
        took = {races.OURS: ours, peer: theirs}
        return races.Result(race.work, race.input, race.target, took, peer, {})

    monkeypatch.setattr(TorchScriptEngine, "script", lambda self: None)  # It cannot read patches.
    monkeypatch.setattr(races, "run", check_only)
    monkeypatch.setattr(races, "TARGET_SIZE", 70)
    for name, settings in ("ptv1", V1), ("ptv3", V3):
        monkeypatch.setitem(races.ENTRIES, name, races.ENTRIES[name]._replace(settings=settings))
    races.report(["ops", "ptv1", "ptv3"], [70], torch.device("cpu"), compiled=True)
    rows = [line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines()]
    assert rows[2][4:] == ["4.0x", "5x missed"] and rows[3][4:] == ["6.7x", "5x met"]
    assert rows[-2][2:] == ["3,000.00 ms", "plain 20,000.00 ms", "6.7x", "2x met, 65 ms missed"]
    assert rows[-1][0] == "PTv3 base, half"
