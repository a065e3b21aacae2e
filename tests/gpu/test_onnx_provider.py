"""ONNX Runtime's CUDA provider finds its libraries among the installed packages."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

LIST_LOADED = """
from pointserve.models.onnx_engine import load_cuda_libraries
load_cuda_libraries()
print(open("/proc/self/maps").read())
"""


def test_every_library_that_the_provider_links_is_loaded():
    runtime = find_spec("onnxruntime")
    provider = runtime and Path(runtime.origin).parent / "capi/libonnxruntime_providers_cuda.so"
    if not (provider and provider.exists() and torch.version.cuda):
        pytest.skip("needs onnxruntime-gpu and a CUDA build of torch, on Linux")
    headers = subprocess.check_output(["objdump", "-p", provider], text=True).splitlines()
    needed = {line.split()[1] for line in headers if "NEEDED" in line and " libcu" in line}
    needed.remove("libcuda.so.1")  # the driver's
    maps = subprocess.check_output([sys.executable, "-c", LIST_LOADED], text=True).splitlines()
    assert needed and needed <= {Path(line).name for line in maps if "/nvidia/" in line}
