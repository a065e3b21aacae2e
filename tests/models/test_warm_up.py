"""No request pays for compilation, whatever kind of model answers it."""

import subprocess
import sys

import pytest

from ..conftest import ROOT

PROGRAM = """
import gc, sys, torch
from numba.core.dispatcher import Dispatcher
from pointserve.geometry import Shape
from pointserve.geometry.examples import example_shape
from pointserve.models import Model
from pointserve.models.probes import probe
from tests.geometry.meshes import mesh, subdivide, torus, unweld
from tests.models.small import manifest_of

def compiled():
    kernels = (each for each in gc.get_objects() if issubclass(type(each), Dispatcher))
    return {(k.py_func.__qualname__, str(types)) for k in kernels for types in k.signatures}

torch.set_num_threads(2)
manifest = manifest_of(sys.argv[1])
model = Model("", manifest, manifest.build_network().eval())
model.warm_up()
before = compiled()
if manifest.preprocessing.frame == "mesh":
    shapes = [mesh(*unweld(*torus(30))), mesh(*subdivide(*torus(), 3))]
else:
    shapes = [example_shape(manifest.preprocessing, 3000)]
    model.predict(Shape(shapes[0].points[::-1], shapes[0].colors), votes="all", up="y")
for shape in shapes:
    for on in ("points", "faces"):
        model.predict(shape, on=on)
for size in (512, 2048):  # batches, which take other kernels than a lone cloud does
    points, features, _, cells = probe(manifest, size)
    cells = None if cells is None else cells.repeat(2, 1)
    model.engine(points.repeat(2, 1), features.repeat(2, 1), torch.arange(3) * len(points), cells)
assert before and compiled() == before, compiled() - before
"""


@pytest.mark.parametrize("name", ["ptv1", "ptv3", "ptv3-tiles", "tritrans-faces"])
def test_warm_up_covers_every_kernel(name):
    command = [sys.executable, "-c", PROGRAM, name]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
