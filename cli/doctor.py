"""Check the device, and the kernels and each network against their plain twins."""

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


def run(args: argparse.Namespace) -> int:
    set_up_process(args.threads)
    from ..models.device import choose_device
    from ..models.gpu import fault_of
    from ..models.selfcheck import network_checks
    from ..ops.selfcheck import op_checks
    from .compiling import announce_compiling

    announce_compiling()
    say_table(list(_versions()))
    device = choose_device(args.device)
    say(f"Device: {_describe(device)}")
    checks = [
        *op_checks(device, args.precision == "half"),
        *network_checks(device=args.device, engine=args.engine, precision=args.precision),
        *((name, lambda name=name: load_model(name, args).warm_up()) for name in args.models),
    ]
    failed = False
    for name, check in checks:
        fault = fault_of(check)
        say(f"{name:<22} " + (f"FAILED: {fault}" if fault else "ok"))
        failed |= fault is not None
    return int(failed)
