import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from pointserve.ops.cpu import simd, wide

from ..conftest import ROOT

# Numba has chosen its target before the ops read the features, so LLVM splits the wide vectors.
AS_WITH_AVX512 = """
import numba
numba.njit(lambda: 0)()
features, numba.config.CPU_FEATURES = numba.config.CPU_FEATURES, "+avx512f"
from pointserve.ops.cpu.wide import BROAD
numba.config.CPU_FEATURES = features
assert BROAD == 64
"""
GENERIC = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}


def test_a_value_updated_in_place_is_stored_whole():
    @numba.njit
    def bound(values, limits):
        simd.store(values, 0, simd.minimum(simd.load(limits, 0), simd.load(values, 0)))
        zero = wide.zeros(16)
        wide.store(values, 8, simd.maximum(zero, wide.load(zero, values, 8)))

    values = np.tile(np.float32([-2, 2]), 12)
    bound(values, np.ones(8, np.float32))
    assert values.tolist() == [-2, 1] * 4 + [0, 2] * 8
    assert "maskmov" not in bound.inspect_asm(bound.signatures[0])


@pytest.mark.long
@pytest.mark.parametrize(
    ("start", "settings"), [("", GENERIC), (AS_WITH_AVX512, {})], ids=["narrow", "wide"]
)
def test_kernels_for_other_cpus(tmp_path, start, settings):
    files = [f"tests/ops/test_{name}.py" for name in ("attention", "transformer_ops", "token_ops")]
    program = f"{start}\nimport pytest, sys; sys.exit(pytest.main(sys.argv[1:]))"
    result = subprocess.run(
        [sys.executable, "-c", program, "-q", "-k", "not emulated", *files],
        cwd=ROOT,
        env=os.environ | settings | {"POINTSERVE_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
