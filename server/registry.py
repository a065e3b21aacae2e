"""The models that are served. A client's model name is a key here, and never part of a path."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..geometry import InputError
from ..models.catalog import BUNDLED, locate, models_in
from ..models.folder import MANIFEST_FILE, WEIGHTS_FILE, ModelError, read_manifest
from ..models.networks import Task
from ..models.own import OWN_FILES
from .devices import Device, Served
from .settings import Settings

_log = logging.getLogger(__name__)

ROUTES: dict[Task, str] = {"classification": "/v1/classify", "segmentation": "/v1/segment"}


def find_folders(settings: Settings) -> dict[str, Path]:
    """The named models, or else the bundled ones, and all those in the models folder."""
    in_folder = models_in(settings.models_dir) if settings.models_dir else {}
    if not settings.models:
        return models_in(BUNDLED) | in_folder
    folders: dict[str, Path] = {}
    named = [in_folder.get(model) or locate(model) for model in settings.models]
    for folder in (*named, *in_folder.values()):
        if not (other := folders.setdefault(folder.name, folder)).samefile(folder):
            raise ModelError(f"{other} and {folder} would both be served as {folder.name!r}")
    return folders


# Tells one version of a folder from the next, without reading its files.
Stamp = tuple[tuple[str, int, int, int, int], ...]


def stamp_of(folder: Path) -> Stamp:
    present = {path.name for path in folder.iterdir()}
    found = []
    for name in sorted(present & {MANIFEST_FILE, WEIGHTS_FILE, *OWN_FILES.values()}):
        with suppress(FileNotFoundError):
            facts = (folder / name).stat()
            found.append((name, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))
    return tuple(found)


class Registry:
    """Knows each model's manifest from the start, and the model itself once it is warm.

    Only the event loop changes it. `manifests` and `models` are then replaced, never edited, so
    any thread may read them.

    Attributes:
        stamps: the served version of each model that comes from the models folder.
        pinned: the models named on the command line, which the folder cannot replace.
        fallbacks: the bundled models, which come back when one of their name is removed.
        failures: why the version in the folder is not the one that is served.
        on_change: each is called after a model has been added, replaced or removed.
    """

    def __init__(self, settings: Settings, devices: Sequence[Device]) -> None:
        self._devices = devices
        self.folders = find_folders(settings)
        if not self.folders:
            raise ModelError("there is no model to serve; name a model folder, or --models-dir")
        in_folder = models_in(settings.models_dir) if settings.models_dir else {}
        self.stamps = {name: stamp_of(folder) for name, folder in in_folder.items()}
        self.pinned = self.folders.keys() - in_folder.keys() if settings.models else set()
        self.fallbacks = {} if settings.models else models_in(BUNDLED)
        self.manifests = {name: read_manifest(folder) for name, folder in self.folders.items()}
        self.models: dict[str, Served] = {}
        self.failures: dict[str, str] = {}
        self.on_change: list[Callable[[], None]] = []

    def load(self, folder: Path) -> Served:
        """This blocks, for a minute or two if kernels must be compiled."""
        copies = {device: device.load(folder) for device in self._devices}
        here = any(device.on_cpu for device in self._devices)
        return Served(copies, sum(size for _, _, size, _, _ in stamp_of(folder)) if here else 0)

    @property
    def stored_bytes(self) -> int:
        return sum(served.stored_bytes for served in self.models.values())

    def put(self, name: str, served: Served, stamp: Stamp | None) -> None:
        verb = "Replaced" if name in self.models else "Loaded"
        self.models = self.models | {name: served}
        self.manifests = self.manifests | {name: served.pipeline.manifest}
        self.failures.pop(name, None)
        self.stamps.pop(name, None)
        if stamp is not None:
            self.stamps[name] = stamp
        self._changed()
        _log.info("%s %s on %s", verb, name, ", ".join(each.name for each in served.copies))

    def remove(self, name: str) -> None:
        self.models = {key: value for key, value in self.models.items() if key != name}
        self.manifests = {key: value for key, value in self.manifests.items() if key != name}
        del self.stamps[name]
        self._changed()

    def _changed(self) -> None:
        for callback in self.on_change:
            callback()

    def summary(self, name: str) -> dict[str, Any]:
        summary = self.manifests[name].summary(name)
        if name in self.failures:
            summary["update_error"] = self.failures[name]
        return summary

    def listing(self) -> dict[str, Any]:
        listing: dict[str, Any] = {"models": [self.summary(name) for name in self.manifests]}
        if failed := {k: v for k, v in self.failures.items() if k not in self.manifests}:
            listing["failed"] = failed
        return listing

    def names_for(self, task: Task) -> list[str]:
        return [name for name, manifest in self.manifests.items() if manifest.task == task]

    def check_name(self, name: str) -> None:
        if name not in self.manifests:
            if name in self.failures:
                raise InputError("unknown_model", f"{name} cannot be loaded: {self.failures[name]}")
            raise InputError(
                "unknown_model",
                f"no model is called {name[:80]!r}; the models are {', '.join(self.manifests)}",
            )

    def choose(self, name: str | None, task: Task) -> str:
        """The model that a request means. It is never a guess between two."""
        able = self.names_for(task)
        if name is None:
            if len(able) == 1:
                return able[0]
            if not able:
                raise InputError("wrong_task", f"no model that is served here does {task}")
            raise InputError(
                "bad_parameter", f"several models do {task}; add ?model= one of {', '.join(able)}"
            )
        self.check_name(name)
        if name not in able:
            its_task = self.manifests[name].task
            raise InputError("wrong_task", f"{name} does {its_task}; use {ROUTES[its_task]}")
        return name
