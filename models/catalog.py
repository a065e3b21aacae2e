"""Finds a model by its bundled name or its folder, and loads it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from numpy.typing import ArrayLike, NDArray

from ..geometry import InputError
from .folder import MANIFEST_FILE, read_manifest, read_network
from .model import Model
from .onnx_engine import plan_tables

BUNDLED = Path(__file__).parent / "bundled"


def models_in(folder: Path) -> dict[str, Path]:
    """The model folders directly inside a folder, by name."""
    if (folder / MANIFEST_FILE).is_file():
        raise InputError("bad_parameter", f"{folder} is itself a model; give the folder above it")
    return {path.name: path for path in entries_of(folder) if (path / MANIFEST_FILE).is_file()}


def entries_of(folder: Path) -> list[Path]:
    """What may be a model, in a folder of them."""
    # The root of an ext4 volume has a lost+found that only root may look into.
    return [p for p in sorted(folder.iterdir()) if p.name[0] != "." and p.name != "lost+found"]


def bundled_names() -> list[str]:
    return list(models_in(BUNDLED))


def locate(model: str | os.PathLike[str]) -> Path:
    """A model's folder. A bundled name wins over a folder of that name; `./name` is the folder."""
    if isinstance(model, str) and model in bundled_names():
        return BUNDLED / model
    if (Path(model) / MANIFEST_FILE).is_file():
        return Path(os.path.abspath(model))  # noqa: PTH100 - a link keeps its own name
    raise InputError(
        "unknown_model",
        f"{os.fspath(model)!r} is neither a folder with a {MANIFEST_FILE} "
        f"nor a bundled model ({', '.join(bundled_names())})",
    )


def load(
    model: str | os.PathLike[str],
    *,
    device: str = "auto",
    engine: str = "torchscript",
    precision: str = "fp32",
) -> Model:
    """Load a bundled model by name, or a model folder."""
    folder = locate(model)
    manifest = read_manifest(folder)
    network = read_network(folder, manifest, engine)
    return Model(folder.name, manifest, network, device=device, engine=engine, precision=precision)


def onnx_inputs(model: str | os.PathLike[str]) -> Callable[..., dict[str, NDArray[Any]]]:
    """A function from one cloud's points, features and cells to an exported graph's inputs."""
    plan = read_manifest(locate(model)).build_network().plan

    def inputs(
        points: ArrayLike, features: ArrayLike, cells: ArrayLike | None = None
    ) -> dict[str, NDArray[Any]]:
        places = torch.as_tensor(points, dtype=torch.float32)
        integers = None if cells is None else torch.as_tensor(cells, dtype=torch.int64)
        tables = plan_tables(plan(places, torch.tensor([0, len(places)]), integers))
        tables["features"] = torch.as_tensor(features, dtype=torch.float32)
        return {name: table.contiguous().numpy() for name, table in tables.items()}

    return inputs
