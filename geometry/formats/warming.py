"""Compiles the kernels and imports the libraries of every format ahead of the first file."""

import struct
from dataclasses import replace
from functools import cache

import numpy as np

from ..shape import Shape
from ..triangles import triangulate
from .labels import Labels
from .las_units import warm_up_units
from .las_writer import write_las
from .npz_writer import write_npz
from .ply_bare import BareCloud, warm_up_bare
from .ply_writer import write_ply
from .reader import read

_OBJ = b"v 0 0 0\nv 2 1 0\nv 0 2 0\nv 1 1 0\nf 1 2 \\\n3 4\n"
_TEXT_PLY = (
    b"ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nproperty float y\n"
    b"property float z\nelement other 1\nproperty int value\nend_header\n0 0 0\n0\n"
)
_BARE_HEAD = _TEXT_PLY.replace(b"ascii", b"binary_little_endian").partition(b"element other")[0]
_TEXT_STL = b"solid\nfacet\n" + b"vertex 0 0 0\n" * 3 + b"endfacet\nendsolid\n"
_PACKED_PCD = (
    b"FIELDS x y z\nPOINTS 1\nDATA binary_compressed\n"
    + struct.pack("<IIB", 13, 12, 11)
    + bytes(12)
)


def _one_label(shape: Shape) -> Labels:
    on = "faces" if shape.face_count else "points"
    return Labels(np.zeros(1, np.int64), np.ones(1), on, ["class"], np.zeros((1, 3), np.uint8))


@cache
def warm_up() -> None:
    """Each kernel takes one set of types whatever the file, so nothing compiles after this."""
    triangulate(read(_OBJ))
    for data in (_OBJ, _TEXT_PLY, _TEXT_STL, _PACKED_PCD, b"0 0 0\n"):
        shape = read(data)
        read(write_ply(shape, _one_label(shape)))
    read(b'x,y,z,time\n"1,000.5",0,0,1000000000000000\n')
    cloud = Shape(np.zeros((1, 3)))
    bare = BareCloud(_BARE_HEAD + b"end_header\n", cloud.points)
    write_ply(replace(cloud, source=bare), _one_label(cloud))
    warm_up_bare()
    read(write_npz(cloud, _one_label(cloud)))
    read(write_las(cloud, _one_label(cloud), compressed=True))
    warm_up_units()
