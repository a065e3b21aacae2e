"""A network on a GPU: its results, its self-checks, and each way that a GPU fails."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from benchmarks.inputs import cloud
from pointserve import ops
from pointserve.geometry import InputError
from pointserve.models.device import DeviceError, fatal_error
from pointserve.models.engine import TorchScriptEngine, start_engine, warming_up
from pointserve.models.networks import PointTransformerSettings
from pointserve.ops.cuda import KERNELS, fused, launcher
from tests.conftest import ROOT

from .emulator import replace_ops
from .networks import calibrated, inputs, plain_logits

TASKS = ["classification", "segmentation"]


def on_gpu(network, precision="fp32"):
    return start_engine(network, "torchscript", "cuda", precision)


def assert_plain_logits(logits, network, *arguments, tolerance=1e-4):
    expected = plain_logits(network, *arguments)
    torch.testing.assert_close(logits, expected, rtol=0, atol=tolerance * expected.abs().max())


@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-4), (True, 1e-2)])
def test_network_on_the_emulated_kernels(request, half, tolerance):
    network, batch = calibrated(), inputs(36, 4)
    expected = plain_logits(network, *batch)
    request.getfixturevalue("emulated")
    logits = TorchScriptEngine(network, half=half)(*batch)
    torch.testing.assert_close(logits, expected, rtol=0, atol=tolerance * expected.abs().max())


@pytest.mark.parametrize("task", TASKS)
def test_logits_are_the_cpus_and_repeat_exactly(any_gpu, task):
    network, batch = calibrated(task), inputs(700, 4, 90)
    engine = on_gpu(network)
    with warming_up(engine):
        logits = engine(*batch)
    assert_plain_logits(logits, network, *batch)
    with ThreadPoolExecutor(4) as threads:
        assert all(map(logits.equal, threads.map(lambda _: engine(*batch), range(8))))


@pytest.mark.parametrize(
    "turn_on",
    [
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: torch.set_float32_matmul_precision("high"),
    ],
    ids=["allow_tf32", "fp32_precision", "matmul_precision"],
)
def test_tf32_stays_off(any_gpu, turn_on):
    network, batch = calibrated(), inputs(700)
    engine = on_gpu(network)
    turn_on()
    assert_plain_logits(engine(*batch), network, *batch)
    # Either getter raises if the switches are left at odds.
    assert not torch.backends.cuda.matmul.allow_tf32
    assert torch.get_float32_matmul_precision() == "highest"


def spoiled(op, spoil):
    """Replace an op with one that passes its twin's result through `spoil`."""

    def kernel(*arguments):
        if op == "vector_attention":
            arguments = *arguments[:3], ops.AttentionWeights(*arguments[3:])
        if op == "grouped_attention":
            arguments = *arguments[:3], ops.GroupedWeights(*arguments[3:])
        if op == "adjacent_cells":
            arguments = arguments[::2]
        return spoil(getattr(ops, f"{op}_naive")(*arguments))

    return replace_ops({op: kernel})


def one_value_off(result):
    values = result[0] if isinstance(result, tuple) else result
    values[(-1,) * values.dim()] += 0.01 if values.is_floating_point() else 1
    return result


@pytest.mark.parametrize("op", KERNELS)
def test_wrong_kernel_is_named(pretend_gpu, op):
    network = calibrated()
    message = rf"^{op} failed its self-check .* 1 of \d+ values"
    with spoiled(op, one_value_off), pytest.raises(DeviceError, match=message):
        on_gpu(network)


def test_nan_does_not_pass_for_close(pretend_gpu):
    network = calibrated()
    with (
        spoiled("interpolate", lambda out: out * torch.nan),
        pytest.raises(DeviceError, match="nan"),
    ):
        on_gpu(network)


def test_missing_triton_is_named(pretend_gpu, monkeypatch):
    network = calibrated()
    monkeypatch.delitem(sys.modules, "pointserve.ops.cuda.tiles", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    launcher.triton_kernel.cache_clear()
    monkeypatch.setattr(launcher, "_compiled", {})
    with (
        replace_ops({"pool_neighbours": fused.pool_neighbours}),
        pytest.raises(DeviceError, match=r"pool_neighbours .* cannot run: .*triton"),
    ):
        on_gpu(network)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [(lambda out: out * 1.1, "values are wrong"), (lambda out: 1 / 0, "cannot run: .*by zero")],
)
def test_wrong_forward_pass_is_named(pretend_gpu, spoil, fault):
    engine = on_gpu(calibrated())
    with (
        spoiled("vector_attention", spoil),
        warming_up(engine),
        pytest.raises(DeviceError, match=f"^the forward pass failed .*{fault}") as failure,
    ):
        engine(*inputs(50))
    assert "\n" not in str(failure.value)


@pytest.mark.parametrize("op", ["farthest_point_sample", "knn", "linear", "vector_attention"])
def test_error_in_any_op_is_only_an_exception(op):
    """A frozen module would read freed memory to say where the error happened."""
    engine = TorchScriptEngine(calibrated())
    with spoiled(op, lambda out: 1 / 0), pytest.raises(RuntimeError, match=f"in {op}(?s:.*)zero"):
        engine(*inputs(50))


def memory_for(points, tried):
    """Let the ops run out of memory, as PyTorch does, in a batch of more than so many points."""

    def pool(features, *rest):
        tried.append(len(features))
        if len(features) > points:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return ops.pool_neighbours_naive(features, *rest)

    return replace_ops({"pool_neighbours": pool})


@pytest.mark.parametrize("task", TASKS)
def test_batch_is_split_until_it_fits(pretend_gpu, task):
    network, batch, tried = calibrated(task), inputs(60, 30, 90, 20, 10), []
    engine = on_gpu(network)
    with memory_for(100, tried):
        logits = engine(*batch)
    assert tried == [210, 90, 120, 90, 30]
    assert_plain_logits(logits, network, *batch)


def test_cloud_that_does_not_fit_fails_alone(pretend_gpu):
    engine = on_gpu(calibrated())
    with memory_for(100, []):
        with pytest.raises(InputError, match="too little free memory for 1,500 points") as failure:
            engine(*inputs(1500))
        assert failure.value.cause == "too_large" and fatal_error() is None
        assert engine(*inputs(80)).shape == (80, 13)


def test_full_gpu_is_not_blamed_on_an_input_that_fitted_at_warm_up(pretend_gpu):
    engine = on_gpu(calibrated())
    with engine.checking():
        engine(*inputs(80))
    with memory_for(10, []), pytest.raises(DeviceError, match="no free memory"):
        engine(*inputs(80))
    assert fatal_error() is None and engine(*inputs(80)).shape == (80, 13)


def test_only_an_error_that_sticks_is_fatal(pretend_gpu, monkeypatch):
    def illegal_access(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered\nFor debugging")

    engine = on_gpu(calibrated())
    with spoiled("knn", illegal_access):
        with pytest.raises(RuntimeError, match="illegal"):
            engine(*inputs(50))
        assert fatal_error() is None
        monkeypatch.setattr(torch.cuda, "synchronize", illegal_access)
        with pytest.raises(DeviceError):
            engine(*inputs(50))
    assert fatal_error().endswith("an illegal memory access was encountered")
    with pytest.raises(DeviceError, match="needs a new process"):
        engine(*inputs(50))


def test_half_agrees_on_the_labels_of_seg50(any_gpu):
    network, batch = calibrated(settings=PointTransformerSettings()), inputs(3000)
    half, full = on_gpu(network, "half")(*batch), plain_logits(network, *batch)
    assert half.dtype == torch.float32 and not half.equal(full)
    assert len(full.argmax(dim=1).unique()) >= 5
    assert (half.argmax(dim=1) == full.argmax(dim=1)).float().mean() >= 0.995


def ring_mesh(around=40, through=15):
    """A lopsided torus as OBJ text."""
    u, v = np.indices((around, through)).reshape(2, -1)
    turn, roll = 2 * np.pi * u / around, 2 * np.pi * v / through
    tube = 0.25 + 0.1 * np.sin(turn) + 0.05 * np.cos(2 * turn + 1)
    reach = 0.7 + tube * np.cos(roll)
    points = np.stack([1.5 * reach * np.cos(turn), reach * np.sin(turn), tube * np.sin(roll)], 1)
    corners = (0, 0), (1, 0), (1, 1), (0, 1)
    faces = np.stack([(u + a) % around * through + (v + b) % through + 1 for a, b in corners], 1)
    lines = [["v", *row] for row in points] + [["f", *row] for row in faces]
    return "".join(" ".join(map(str, line)) + "\n" for line in lines).encode()


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("models/bundled/*/")))
def test_half_agrees_on_the_labels_of_a_bundled_model(any_gpu, name):
    pytest.importorskip("pydantic")
    from pointserve.models import load

    models = [load(name, device="cuda", precision=precision) for precision in ("fp32", "half")]
    if name.startswith("tritrans"):
        shape = ring_mesh()
    else:
        shape = cloud("aerial", 20_000) if "aerial" in name else cloud("object", 4096)
    full, half = (model.predict(shape) for model in models)
    if models[0].task == "classification":
        assert half.label == full.label
    else:
        assert (half.labels == full.labels).mean() >= 0.995


def test_half_keeps_geometry_in_float32(any_gpu):
    """In float16, these coordinates would all round to the same few values."""
    network, (points, features, offsets) = calibrated(), inputs(500)
    batch = points + 3000, features, offsets
    assert_plain_logits(on_gpu(network, "half")(*batch), network, *batch, tolerance=1e-2)


def test_half_that_overflows_is_refused(any_gpu):
    points, features, offsets = inputs(50)
    with pytest.raises(InputError, match="overflows half precision"):
        on_gpu(calibrated(), "half")(points, features * 1e6, offsets)
