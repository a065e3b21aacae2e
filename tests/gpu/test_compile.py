"""Every kernel compiles for every GPU generation. None of this needs a GPU."""

import importlib.util
import json
import os
import re
import subprocess
import sys

import pytest

from benchmarks.gpu import baseline
from pointserve.ops.cuda import runtime
from tests.conftest import ROOT

from .binaries import dump, resources
from .emulator.kernels import signatures

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("triton"), reason="needs Triton and NVRTC, which are for Linux"
)
ARCHITECTURES = (75, 80, 90, 120)
SEG50_LAYERS = ("32,8", "64,16", "128,16", "256,16", "512,16")  # width, k


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_cuda_kernels(architecture):
    cubin = runtime.program.compile(f"sm_{architecture}").code
    used = resources(cubin)
    assert used.keys() == signatures(runtime.program.source).keys()
    assert not any(kernel["stack"] for kernel in used.values())
    assert used["sample_farthest"]["registers"] * 512 <= 65_536  # a block's share
    # A fused multiply-add, or flushing tiny values to zero, would pick other rows than the CPU.
    code = dump(cubin, "-sass", "-fun", "sample_farthest")
    assert "FMUL" in code and not re.search(r"FFMA|F(ADD|MUL|MNMX|SETP)\S*\.FTZ", code)


def test_baseline_kernels():
    assert resources(baseline.program.compile("sm_90").code).keys() == {"sample_all", "search_all"}


@pytest.fixture
def cache_dir(monkeypatch, tmp_path):
    monkeypatch.setenv("POINTSERVE_CACHE_DIR", str(tmp_path / "cache"))
    runtime.cache_folder.cache_clear()
    yield tmp_path / "cache"
    runtime.cache_folder.cache_clear()


def compile_storing(folder, value, architecture="sm_80"):
    source = folder / "one.cu"
    source.write_text(f'extern "C" __global__ void one(int* out) {{ *out = {value}; }}')
    return runtime.Program(source).compile(architecture).code


def test_cache_serves_only_the_same_source_and_architecture(cache_dir, tmp_path):
    compile_storing(tmp_path, 1)
    (entry,) = (path for path in cache_dir.rglob("*") if path.is_file())
    entry.write_bytes(b"from the cache")
    assert compile_storing(tmp_path, 1) == b"from the cache"
    assert compile_storing(tmp_path, 2).startswith(b"\x7fELF")
    assert compile_storing(tmp_path, 1, "sm_90").startswith(b"\x7fELF")


def test_compiles_with_no_writable_cache(cache_dir, tmp_path):
    cache_dir.write_text("a file, so that not even root can make a folder here")
    assert compile_storing(tmp_path, 1).startswith(b"\x7fELF")


def compile_triton(architecture, block, layers, cache):
    layers = [f"{block},{layer}" for layer in layers]
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.gpu.compile_triton", str(architecture), *layers],
        cwd=ROOT,
        env=os.environ | {"TRITON_CACHE_DIR": str(cache)},
    )
    return [json.loads(line) for line in output.splitlines()]


def check_triton_kernels(architecture, layers, cache):
    kernels = compile_triton(architecture, "neighbours", layers, cache)
    # Once a layer: another count or an unaligned view would otherwise compile during a request.
    assert [kernel["name"] for kernel in kernels] == ["pool", "attend"] * len(layers)
    assert max(kernel["shared"] for kernel in kernels) <= 48 << 10  # what any block may have
    assert not any(kernel["tensor_cores"] for kernel in kernels)  # They would round to TF32.


@pytest.mark.parametrize(
    ("architecture", "layer"),
    [(75, "512,16,float16"), (80, "96,12,float32"), (90, "32,8,float32"), (120, "64,16,float16")],
)
def test_triton_kernels(architecture, layer, tmp_path):
    check_triton_kernels(architecture, [layer], tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_triton_kernels_of_every_layer(architecture, tmp_path):
    shapes = (*SEG50_LAYERS, "8,1", "512,64")
    layers = [f"{shape},{kind}" for shape in shapes for kind in ("float32", "float16")]
    check_triton_kernels(architecture, layers, tmp_path)


def check_product_kernels(architecture, layer, cache):
    kernels = compile_triton(architecture, "patches", [layer], cache)
    names = "find_adjacent place_cells multiply add_normalized multiply attend_patch multiply"
    assert [kernel["name"] for kernel in kernels] == names.split()
    assert max(kernel["shared"] for kernel in kernels) <= 99 << 10  # the least since Ampere


@pytest.mark.parametrize(("architecture", "layer"), [(80, "64,4,float32"), (90, "512,32,float16")])
def test_product_kernels(architecture, layer, tmp_path):
    check_product_kernels(architecture, layer, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("architecture", ARCHITECTURES[1:])
@pytest.mark.parametrize("kind", ["float32", "float16"])
@pytest.mark.parametrize("shape", ["6,2", "32,2", "48,3", "512,32", "512,8"])  # width, heads
def test_product_kernels_of_any_layer(architecture, shape, kind, tmp_path):
    check_product_kernels(architecture, f"{shape},{kind}", tmp_path)


@pytest.mark.parametrize(
    ("architecture", "layer"),
    [
        (120, "48,8,float16"),
        pytest.param(80, "512,64,float32", marks=pytest.mark.long),
        pytest.param(90, "512,16,float32", marks=pytest.mark.long),
    ],
)
def test_grouped_kernel(architecture, layer, tmp_path):
    (kernel,) = compile_triton(architecture, "groups", [layer], tmp_path)
    assert kernel["shared"] <= 99 << 10
