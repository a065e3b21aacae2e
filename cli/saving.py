"""Writes the results of `predict`: once each, and never over a file of the user's own."""

from pathlib import Path
from typing import NamedTuple

from ..geometry import InputError
from ..models.manifest import Manifest
from ..models.options import Options
from ..models.outputs import check_output
from ..models.prediction import Prediction, output_for
from .finished import Finished


class Entry(NamedTuple):
    """A file to label. `origin` is for the folder's record, and `is_done` is what that says."""

    source: Path
    destination: Path | None
    origin: str = ""
    is_done: bool = False


class Saver:
    """`folder` is the one that `--output` names, if it names one."""

    def __init__(
        self, folder: Path | None, manifest: Manifest, options: Options, precision: str, force: bool
    ) -> None:
        self._finished = Finished(folder) if folder else None
        self._manifest, self._options, self._force = manifest, options, force
        self._settings = manifest.model_dump_json() + options.model_dump_json() + precision

    def plan(self, source: Path, destination: Path | None) -> Entry:
        """Raises InputError, before any work, if the result could not be written."""
        if destination is None:
            return Entry(source, None)
        if (output := output_for(destination)) != "png":  # Any result can be drawn.
            check_output(self._manifest, self._options.model_copy(update={"output": output}))
        self._check_free(destination)
        origin = Finished.origin(source, self._settings)
        is_done = self._finished and not self._force and self._finished.has(destination, origin)
        return Entry(source, destination, origin, bool(is_done))

    def save(self, result: Prediction, entry: Entry) -> None:
        if entry.destination is None or entry.is_done:
            return
        self._check_free(entry.destination)  # In a long run, the plan is hours old.
        entry.destination.parent.mkdir(parents=True, exist_ok=True)
        result.save(entry.destination)
        if self._finished:
            self._finished.add(entry.destination, entry.origin)

    def _check_free(self, destination: Path) -> None:
        # The user never typed a name inside a folder, so only our own results are replaced there.
        if self._finished and not self._force and self._finished.is_foreign(destination):
            raise InputError(
                "bad_parameter",
                f"{destination} exists, and is not an earlier result as it was written; "
                "change --output, or replace it with --force",
            )
