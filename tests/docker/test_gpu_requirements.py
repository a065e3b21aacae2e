"""What the GPU image installs, resolved from the package index without downloading it."""

import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT


@pytest.mark.long
def test_there_is_one_cuda_major_version_and_it_is_the_one_the_image_states():
    command = [sys.executable, "-m", "uv", "pip", "compile", "--system-certs", "--no-annotate"]
    command += ["--no-header", "--python-platform=x86_64-manylinux_2_36"]
    pins = subprocess.check_output(
        [*command, "requirements.txt", "requirements-gpu.txt"], cwd=ROOT, text=True
    )
    by_version = re.findall(r"^(nvidia-cuda-[\w-]+|cuda-bindings|cuda-toolkit)==(\d+)", pins, re.M)
    by_name = re.findall(r"-cu(\d+)==", pins)
    assert {"nvidia-cuda-nvrtc", "nvidia-cuda-runtime"} <= dict(by_version).keys()
    stated = re.findall(r'"cuda>=(\d+)', (ROOT / "docker/Dockerfile").read_text())
    assert {*dict(by_version).values(), *by_name} == set(stated)
