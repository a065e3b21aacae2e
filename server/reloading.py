"""Follows `--models-dir`: a version is served only once it is whole, loaded and warm."""

import asyncio
import logging
import os
from pathlib import Path

from ..models.catalog import entries_of
from ..models.device import first_line
from ..models.folder import MANIFEST_FILE, ModelError
from .registry import Registry, Stamp, stamp_of
from .scheduler import Scheduler
from .steps import call

_log = logging.getLogger(__name__)

# In looks at the folder. A copy may pause, and `rm -r` then `cp -r` leaves a gap.
_STILL_TO_LOAD, _STILL_TO_REMOVE = 1, 3
# The cause of a failure may lie outside the folder, as a full GPU does.
_STILL_TO_RETRY = 150


class Reloader:
    def __init__(self, registry: Registry, scheduler: Scheduler, folder: Path) -> None:
        self._registry, self._scheduler, self._folder = registry, scheduler, folder
        self._seen: dict[str, tuple[Stamp | None, int]] = {}  # and for how many looks since
        self._unreadable = False

    async def follow(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            await self.look()

    async def look(self) -> None:
        try:
            stamps = await asyncio.to_thread(self._stamps, list(self._registry.stamps))
        except OSError as error:  # A volume that is away has removed no model.
            if not self._unreadable:
                _log.error("The models folder cannot be read, so no model changes: %s", error)
            self._unreadable = True
            return
        self._unreadable = False
        registry, seen = self._registry, {}
        for name in sorted({*stamps, *registry.stamps, *registry.failures}):
            stamp = stamps.get(name)
            before, looks = self._seen.get(name, (stamp, -1))
            looks = looks + 1 if stamp == before else 0
            seen[name] = stamp, looks
            if stamp is None:
                if looks >= _STILL_TO_REMOVE and looks % _STILL_TO_RETRY == _STILL_TO_REMOVE:
                    await self._remove(name)
            elif stamp == registry.stamps.get(name):
                registry.failures.pop(name, None)
            elif looks % _STILL_TO_RETRY == _STILL_TO_LOAD:
                await self._load(name, self._folder / name, stamp)
        self._seen = seen

    def _stamps(self, served: list[str]) -> dict[str, Stamp]:
        """A served model whose folder has lost its manifest is being rewritten, not removed."""
        stamps = {}
        for path in entries_of(self._folder):
            if not path.name.isprintable():  # It could not be asked for, or listed in JSON.
                continue
            try:
                if path.name in served or (path / MANIFEST_FILE).is_file():
                    stamps[path.name] = stamp_of(path)
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError:  # Loading it will say why, and the other models are not held up.
                stamps[path.name] = ()
        return stamps

    async def _remove(self, name: str) -> None:
        registry = self._registry
        registry.failures.pop(name, None)
        if name not in registry.stamps:
            return
        if hidden := registry.fallbacks.get(name):
            await self._load(name, hidden, None)
        else:
            registry.remove(name)
            _log.info("Removed %s, whose folder has gone", name)

    async def _load(self, name: str, folder: Path, stamp: Stamp | None) -> None:
        registry = self._registry
        try:
            if stamp is not None and name in registry.pinned:
                raise ModelError("a model of this name was given on the command line")
            if not (folder / MANIFEST_FILE).is_file():
                raise ModelError(f"{folder} has no {MANIFEST_FILE}")
            loading = call(lambda: registry.load(folder))
            served = await self._scheduler.submit(loading, background=True)
            if stamp is not None and stamp != await asyncio.to_thread(stamp_of, folder):
                return  # It changed meanwhile, so the devices may hold different versions.
        except Exception as error:
            # Clients read this, and need not learn the server's paths.
            reason = first_line(error).replace(f"{self._folder}{os.sep}", "")
            if registry.failures.get(name) != reason:
                kept = ", so the old one goes on serving" if name in registry.models else ""
                fields = {"fields": {"model": name}}
                _log.error("The new %s cannot be loaded%s: %s", name, kept, reason, extra=fields)
            registry.failures[name] = reason
            return
        registry.put(name, served, stamp)
