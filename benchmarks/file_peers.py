"""Other libraries' readers. Each gives the vertices and the number of faces."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyminiply
import tinyobjloader
import torch
import trimesh

from .peers import open3d

Answer = tuple[Any, int]

# rapidobj always uses every core, so it runs in a process of its own that has only the allowed
# ones, which takes Linux. For the check it sends every 997th vertex.
_RAPIDOBJ = """
import os, sys, rapidobj
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
for line in sys.stdin:
    result = rapidobj.parse_obj(line.rstrip("\\n"))
    sample, faces = result.vertices[::997].tobytes(), len(result.faces)
    sys.stdout.buffer.write(b"%d %d\\n" % (len(sample), faces) + sample)
    sys.stdout.buffer.flush()
    del result
"""
CHECK_STEP = 997


@cache
def _rapidobj_process() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-c", _RAPIDOBJ, str(torch.get_num_threads())]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _rapidobj(process: Any, path: str) -> Answer:
    process.stdin.write(os.fsencode(path) + b"\n")
    process.stdin.flush()
    size, faces = map(int, process.stdout.readline().split())
    return np.frombuffer(process.stdout.read(size), np.float32).reshape(-1, 3), faces


def _pyminiply(path: str) -> Answer:
    points, faces, *_ = pyminiply.read(path)
    return points[::CHECK_STEP], 0 if faces is None else len(faces)


def _tinyobjloader(path: str) -> Answer:
    reader = tinyobjloader.ObjReader()
    reader.ParseFromFile(path)
    # Lists, because its wheel's `numpy_vertices` gives wrong values under NumPy 2.
    faces = sum(len(shape.mesh.num_face_vertices) for shape in reader.GetShapes())
    values = reader.GetAttrib().vertices
    return np.array([values[axis :: 3 * CHECK_STEP] for axis in range(3)]).T, faces


def _trimesh(path: str) -> Answer:
    shape: Any = trimesh.load(path, process=False, maintain_order=True)
    return shape.vertices[::CHECK_STEP], len(getattr(shape, "faces", ()))


def _open3d(path: str, mesh: bool) -> Answer:
    if not mesh:
        return open3d().t.io.read_point_cloud(path).point.positions.numpy()[::CHECK_STEP], 0
    shape = open3d().io.read_triangle_mesh(path)
    return np.asarray(shape.vertices)[::CHECK_STEP].copy(), len(shape.triangles)


def readers(path: Path, mesh: bool, points: int, binary: bool) -> dict[str, Callable[[], Answer]]:
    """Past a million points only the fast ones run: the others take minutes and tens of GB."""
    ways: dict[str, Callable[[str], Answer]] = {}
    if path.suffix == ".ply":
        ways["pyminiply"] = _pyminiply
        if points <= 10**6 and open3d():  # It reorders the vertices of an OBJ file.
            ways["Open3D"] = partial(_open3d, mesh=mesh)
    else:
        ways["tinyobjloader"] = _tinyobjloader
        if sys.platform == "linux":
            ways["rapidobj"] = partial(_rapidobj, _rapidobj_process())
    if points <= 10**6 or binary:
        ways["trimesh"] = _trimesh
    return {name: partial(way, str(path)) for name, way in ways.items()}
