"""Check the device, every kernel against its plain twin, and a small network."""

import argparse
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING

from .messages import say, say_table
from .runtime import add_runtime_arguments, load_model, set_up_process

if TYPE_CHECKING:
    import torch

_PACKAGES = ("pointserve", "torch", "numba", "cuda-core", "cuda-bindings", "triton")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", help="also load and warm up these")
    add_runtime_arguments(parser)


def _versions() -> Iterator[tuple[str, str]]:
    import torch

    yield "Python", f"{platform.python_version()} on {platform.platform()}"
    for package in _PACKAGES:
        try:
            yield package, metadata.version(package)
        except metadata.PackageNotFoundError:
            yield package, "not installed"
    yield "PyTorch's CUDA", torch.version.cuda or "none"
    nvrtc = driver = "not found"
    # Each layer down to the library's loader has its own exception for a missing part.
    with suppress(Exception):
        nvrtc = "{1}.{2}".format(*import_module("cuda.bindings.nvrtc").nvrtcVersion())
    with suppress(Exception):
        _, number = import_module("cuda.bindings.driver").cuDriverGetVersion()
        driver = f"for CUDA {number // 1000}.{number % 1000 // 10}"
        release = re.findall(r"\d+\.[\d.]+", Path("/proc/driver/nvidia/version").read_text())[0]
        driver = f"{release}, {driver}"
    yield "NVRTC", nvrtc
    yield "NVIDIA driver", driver


def _describe(device: "torch.device") -> str:
    import torch

    if device.type == "cpu":
        return f"cpu, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    gpu = torch.cuda.get_device_properties(device)
    return f"{device}, {gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"


def _check_network(args: argparse.Namespace) -> str | None:
    import torch

    from ..models.engine import start_engine
    from ..models.gpu import FP32_TOLERANCE, HALF_TOLERANCE
    from ..models.networks import PointTransformer, PointTransformerSettings
    from ..ops.selfcheck import difference

    torch.manual_seed(0)
    settings = PointTransformerSettings(channels=(32, 64), depths=(1, 1), neighbours=(8, 16))
    network = PointTransformer(settings, "segmentation", 5).eval()
    points, offsets = torch.randn(300, 3), torch.tensor([0, 20, 300])
    engine = start_engine(network, args.engine, args.device, args.precision)
    with torch.inference_mode():
        logits, expected = engine(points, points, offsets), network(points, points, offsets)
    tolerance = HALF_TOLERANCE if args.precision == "half" else FP32_TOLERANCE
    return difference(logits, expected, tolerance)


def run(args: argparse.Namespace) -> int:
    set_up_process(args.threads)
    from ..models.device import choose_device
    from ..models.gpu import fault_of
    from ..ops.selfcheck import op_checks

    say_table(list(_versions()))
    device = choose_device(args.device)
    say(f"Device: {_describe(device)}")
    checks = [
        *op_checks(device, args.precision == "half"),
        ("forward pass", lambda: _check_network(args)),
        *((name, lambda name=name: load_model(name, args).warm_up()) for name in args.models),
    ]
    failed = False
    for name, check in checks:
        fault = fault_of(check)
        say(f"{name:<22} " + (f"FAILED: {fault}" if fault else "ok"))
        failed |= fault is not None
    return int(failed)
