"""The models that are served. A client's model name is a key here, and never part of a path."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..geometry import InputError
from ..models.catalog import BUNDLED, locate, models_in
from ..models.folder import ModelError, read_manifest
from ..models.networks import Task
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


class Registry:
    """Knows each model's manifest from the start, and the model itself once it is warm."""

    def __init__(self, settings: Settings, devices: Sequence[Device]) -> None:
        self._devices = devices
        self._folders = find_folders(settings)
        if not self._folders:
            raise ModelError("there is no model to serve; name a model folder, or --models-dir")
        self.manifests = {name: read_manifest(folder) for name, folder in self._folders.items()}
        self.models: dict[str, Served] = {}

    def load(self) -> None:
        """Load and warm up every model. This blocks, for a minute if kernels must be compiled."""
        for name, folder in self._folders.items():
            served = Served({device: device.load(folder) for device in self._devices})
            self.models = self.models | {name: served}
            _log.info("Loaded %s on %s", name, ", ".join(each.name for each in self._devices))

    def names_for(self, task: Task) -> list[str]:
        return [name for name, manifest in self.manifests.items() if manifest.task == task]

    def check_name(self, name: str) -> None:
        if name not in self.manifests:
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
