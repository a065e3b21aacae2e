"""Cuts and corrupts a file of every format: each must give a ReadError or a sound shape.

NUMBA_BOUNDSCHECK=1 python -m tests.geometry.fuzz ROUNDS [SEED] [NAME...]
"""

import faulthandler
import gzip
import re
import resource
import sys
import traceback
import warnings
from collections import Counter
from functools import cache

import laspy
import numpy as np
import pyproj
import pytest

from pointserve.geometry import InputError, ReadError, read
from pointserve.geometry.formats import obj, threads, write_las, write_npz, write_ply
from pointserve.geometry.formats.scan import as_array
from pointserve.geometry.triangles import triangulate
from tests.geometry import CASES, ENCODINGS, make_ply, random_mesh, some_labels
from tests.geometry.makers import make_copc, make_glb, make_las, make_npy, make_npz, make_pcd

SPLINTERS = [
    *(bytes([byte]) for byte in b'\n\r\t #\\/-0.,;"\0\xff'),
    *(b"\xff\xff\xff\x7f", b"\xff" * 8, bytes(4), b"9" * 20, b"nan", b"e9", b"\xe2\x88\x92"),
    *(b"\nf ", b"\nv 1 1 1", b"\n3\n", b"x", b"[]", b"null", b"1,000"),
]


def _survey(las):
    keys = np.array([1, 1, 0, 2, 3072, 0, 1, 2903, 4099, 0, 1, 9001], "<u2").tobytes()
    wkt = pyproj.CRS("EPSG:2903").to_wkt("WKT1_ESRI").encode()
    record = (2112, wkt) if las.point_format.id == 7 else (34735, keys)
    las.vlrs.append(laspy.VLR("LASF_Projection", record[0], record_data=record[1]))
    las.add_extra_dim(laspy.ExtraBytesParams("label", "i2", scales=[0.5], offsets=[1]))


@cache
def files():
    """By a name whose ending tells the format."""
    table = np.random.default_rng(0).normal(size=(6, 4)).astype("f4")
    columns = dict(zip("xyz", np.repeat(table.T.round(1), 3, axis=1), strict=False))
    columns["rgb"] = np.arange(18, dtype="u4")
    vertex = {f"float32 {name}": table[:, 0] for name in ("x", "y", "z", "nx", "ny", "nz")}
    vertex |= {f"uint8 {name}": range(6) for name in "rgb"}
    faces = {"list uint8 int32 vertex_indices": [[0, 1, 2], [3, 4, 5]]}
    strips = {"list int32 int32 vertex_indices": [[0, 1, 2, 3, -1, 3, 4, 5]]}
    primitive = {"attributes": {"POSITION": 0, "NORMAL": 0, "COLOR_0": 0}, "indices": 1, "mode": 5}
    instances = {"EXT_mesh_gpu_instancing": {"attributes": {"SCALE": 0}}}
    nodes = [{"children": [1], "rotation": [0, 0, 0, 1]}, {"mesh": 0, "extensions": instances}]
    rows = (table[:, :3].astype(float).round(5) * [1, 100, 1]).tolist() * 4
    cloud = {
        f"float64 {axis}": column for axis, column in zip("xyz", np.transpose(rows), strict=True)
    }
    strip = {"list uint8 int32 vertex_indices": [[0, 11, 22], [3, 4, 15, 16]] * 16}
    return {
        # Long enough for the kernels of plain rows, and to be cut into parts.
        "long.ply": make_ply("ascii", {"vertex": cloud, "face": strip}),
        "long.obj": "".join("v {} {} {}\n".format(*row) for row in rows).encode(),
        "long.csv": "".join("{},{}, {},7\r\n".format(*row) for row in rows).encode(),
        **{f"{encoding}.ply": make_ply(encoding, random_mesh(3)) for encoding in ENCODINGS},
        "usual.ply": make_ply("binary_little_endian", {"vertex": vertex, "face": faces}),
        "strips.ply": make_ply("binary_little_endian", {"vertex": vertex, "tristrips": strips}),
        "mesh.obj": b"# a\nmtllib a\nv 0 0 0 1 0 0\nv 2.5e0 1 0 0 1 0\nv 0 2 \\\n0 0 0 1\n"
        b"v 1 0.12345678901234567 -0.125 1 1 1\nvt 0 0\nvn 0 0 1\n"
        b"f 1/1/1 2/1/1 3/1/1 4/1/1\r\nf -1//-1 -2//-1 -3//-1\n",
        "mesh.off": b"COFF\n# a\n3 2 0\n0 0 0 9 9 9\n1 0.5 0 9 9 9\n0 1 0 9 9 9\n"
        b"3 0 1 2 1 0 0\n3 2 1 0 0 1 0\n",
        "text.stl": b"solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1e0 0 0\n"
        b"vertex 0 1 0\nendloop\nendfacet\nendsolid a\n",
        "binary.stl": b"solid".ljust(80) + b"\2\0\0\0" + table.tobytes() + bytes(4),
        "survey.csv": b'Site\nId;X (m);Y;Z;Code\n1;1,5;2;3;"a ""b"""\n;;\n'
        b"2;1.004,5;-2e1;;c\n3;4;5;6\n",
        "scans.pts": b"2\n1.5 2 3 -9 1 2 200\n4 5 6 7 80 90 9\n1\n# a\n7 8 9.25 0 0 0 0\n",
        "table.csv.gz": gzip.compress(b"x,y,z\n1,2,3\n4,5,6\n", mtime=0),
        **{
            f"{kind}.pcd": make_pcd(columns, kind)
            for kind in ("ascii", "binary", "binary_compressed")
        },
        "padded.pcd": (CASES / "padding_fields.pcd").read_bytes(),
        "old.las": make_las(3, "1.2", 5, change=_survey),
        "new.las": make_las(7, "1.4", 5, change=_survey),
        "old.laz": make_las(3, "1.2", 20, compressed=True),
        "new.laz": make_las(8, "1.4", 20, compressed=True, change=_survey),
        "copc.laz": make_copc(),
        "scene.glb": make_glb(
            [table[:, :3], np.uint8([0, 1, 2, 3])],
            meshes=[{"primitives": [primitive]}],
            nodes=nodes,
        ),
        "table.npy": make_npy(table),
        "named.npy": make_npy(table.view([(name, "f4") for name in "xyzi"])),
        "stored.npz": make_npz(np.savez, points=table, faces=[[0, 1, 2]], label=np.arange(6)),
        "packed.npz": make_npz(points=table),
        "sweep.bin": table.tobytes(),
    }


def is_sound(data, name):
    """Whether `data` reads. If it does, the shape must be usable all the way to the writers."""
    try:
        shape = read(data, name=name, columns=4 if name.endswith(".bin") else None)
    except ReadError as error:
        assert "more memory" not in str(error)
        return False
    count = len(shape.points)
    assert count and shape.points.shape == (count, 3) and shape.points.dtype == np.float64
    assert all(len(column) == count for column in shape.fields.values())
    assert shape.colors is None or 0 <= shape.colors.min() <= shape.colors.max() <= 1
    triangles, _ = triangulate(shape)
    assert ((triangles >= 0) & (triangles < count)).all()
    labels = some_labels(shape, class_codes=[2, 6])
    for writer in (write_ply, write_npz, write_las):
        try:
            written = writer(shape, labels)
        except InputError:
            assert writer is write_las  # which has limits of its own
            continue
        back = read(written)
        np.testing.assert_array_equal(back.fields["label"], labels.ids)
        if writer is not write_las:
            np.testing.assert_array_equal(back.points, shape.points)
    return True


def mutated(data, random):
    data = bytearray(data)
    numbers = [found.span() for found in re.finditer(rb"\d+", data)]
    for _ in range(random.integers(1, 4)):
        at, how = random.integers(len(data)), random.random()
        splinter = random.bytes(1) if how < 0.4 else SPLINTERS[random.integers(len(SPLINTERS))]
        if how > 0.85 and numbers:  # keeps the syntax whole, and so gets further in
            start, end = numbers[random.integers(len(numbers))]
            data[start:end] = b"%d" % random.integers(10 ** min(end - start, 9))
        else:
            data[at : at + random.choice([0, 3, *[len(splinter)] * 3])] = splinter
    return bytes(data)


def main(rounds, seed=0, *names):
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    warnings.simplefilter("error", RuntimeWarning)
    with pytest.raises(IndexError):  # or else the checks are off
        obj.join_lines(as_array(b"\\"), np.empty(0, np.uint8))
    threads._GRAIN_BYTES, threads._COPY_GRAINS, threads.thread_budget = 160, 1, lambda: 3
    failures = {}
    for name, data in files().items():
        if names and name not in names:
            continue
        assert is_sound(data, name), name
        random = np.random.default_rng([int(seed), *name.encode()])
        cuts = [data[:size] for size in random.permutation(len(data))[: int(rounds)]]
        outcomes = Counter()
        for damaged in [*cuts, *(mutated(data, random) for _ in range(int(rounds)))]:
            faulthandler.dump_traceback_later(300, exit=True)
            try:
                outcomes[is_sound(damaged, name)] += 1
            except Exception as error:
                place = str(traceback.extract_tb(error.__traceback__)[-1])
                if failures.setdefault((name, place), error) is error:
                    print(name, damaged, traceback.format_exc(), sep="\n", flush=True)
        print(f"{name}: {outcomes[True]} read, {outcomes[False]} refused", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
