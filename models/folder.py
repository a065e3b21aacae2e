"""Model folders: `model.json` beside `weights.safetensors`, or a ready-made network."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from pydantic import ValidationError
from torch import nn
from torch.overrides import TorchFunctionMode

from ..geometry.files import write_whole
from .manifest import FORMAT_VERSION, Manifest
from .networks import Network
from .own import OWN_FILES, OwnFile
from .validation import one_line

MANIFEST_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


class ModelError(ValueError):
    """A model folder that cannot be used."""


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        return Manifest.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not UTF-8 text") from None
    except ValidationError as error:
        if any(fault["loc"] == ("format_version",) for fault in error.errors()):
            raise ModelError(
                f"{path} is not of format version {FORMAT_VERSION}; a newer pointserve may open it"
            ) from None
        raise ModelError(f"{path}: {one_line(error)}") from None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_whole(folder / MANIFEST_FILE, manifest.model_dump_json(indent=2).encode() + b"\n")


def read_network(
    folder: Path, manifest: Manifest, engine: str = "torchscript"
) -> Network | OwnFile:
    """The plain network with the folder's weights, in evaluation mode, or a file in their place."""
    path = folder / WEIGHTS_FILE
    if manifest.network.name == "custom" or not path.exists():
        return _own_file(folder, manifest, engine)
    data = path.read_bytes()
    if manifest.weights_sha256 not in (None, hashlib.sha256(data).hexdigest()):
        raise ModelError(f"{path} is damaged, or not the file that {MANIFEST_FILE} was written for")
    network = _build(folder, manifest)
    try:
        network.load_state_dict(safetensors.torch.load(data))
    except (safetensors.SafetensorError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:300]
        raise ModelError(f"{path} does not fit {MANIFEST_FILE}: {reason}") from None
    return network.eval()


class _NoInitialWeights(TorchFunctionMode):
    """Skips drawing weights that a file replaces: it is slow, and moves the caller's generator."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return func(*args, **kwargs or {})


def _build(folder: Path, manifest: Manifest) -> Network:
    try:
        with _NoInitialWeights():
            return manifest.build_network()
    except ValueError as error:
        raise ModelError(f"{folder / MANIFEST_FILE}: {error}") from None


def _own_file(folder: Path, manifest: Manifest, engine: str) -> OwnFile:
    """The engine chooses only where the folder has a file for each."""
    custom = manifest.network.name == "custom"
    found = {kind: folder / name for kind, name in OWN_FILES.items() if (folder / name).is_file()}
    if not found:
        names = [*([] if custom else [WEIGHTS_FILE]), *OWN_FILES.values()]
        raise ModelError(f"{folder} has no {' or '.join(names)}")
    file = OwnFile(found.get(engine) or next(iter(found.values())))
    if custom or file.engine != "onnx":
        return file
    return OwnFile(file.path, _build(folder, manifest).plan)


def save(folder: Path, manifest: Manifest, network: nn.Module) -> None:
    """Write a model folder. The manifest comes last, so a folder that has one is whole."""
    data = safetensors.torch.save(network.state_dict())
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(folder / WEIGHTS_FILE, data)
    checksum = hashlib.sha256(data).hexdigest()
    write_manifest(folder, manifest.model_copy(update={"weights_sha256": checksum}))
