"""Small sets of made-up shapes, and the commands that train and score on them."""

import json

import numpy as np

from pointserve.cli.main import main
from tests.geometry import make_ply


def ball(random):
    points = random.normal(size=(150, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def rod(random):
    return random.uniform(-1, 1, (150, 3)) * [0.05, 0.05, 1.5]


def lollipop(random):
    return np.concatenate([ball(random), rod(random) - [0, 0, 2.5]])


def write_cloud(path, points, **fields):
    columns = {f"float64 {axis}": points[:, at] for at, axis in enumerate("xyz")}
    columns |= {f"int32 {name}": values for name, values in fields.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(make_ply("ascii", {"vertex": columns}))


def class_folders(root, seed, count=8):
    random = np.random.default_rng(seed)
    for make in (ball, rod):
        for number in range(count):
            write_cloud(root / make.__name__ / f"{number}.ply", make(random))
    return root


def lollipops(root, seed, count=12):
    random = np.random.default_rng(seed)
    for number in range(count):
        write_cloud(root / f"{number}.ply", lollipop(random), label=np.repeat([0, 1], 150))
    (root / "classes.txt").write_text("sweet\r\nstick\r\n\r\n", encoding="utf-8-sig")
    return root


def run(*words):
    return main([str(word) for word in words])


def scores(capsys, *words):
    capsys.readouterr()
    assert run("evaluate", *words, "--json") == 0
    return json.loads(capsys.readouterr().out)
