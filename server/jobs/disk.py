"""The jobs' files: private, durable, and within a cap."""

import errno
import os
import re
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import BinaryIO, Literal

from ..problems import Problem
from .job import ID_PATTERN

Kind = Literal["input", "result"]

_OURS = re.compile(rf"{ID_PATTERN}\.(input|result)")
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SPARE_BYTES = 256 << 10


def disk_full() -> Problem:
    return Problem(
        "disk_full", "the server's disk is full; delete finished jobs, or try again later"
    )


@contextmanager
def _reporting_no_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _NO_SPACE:
            raise disk_full() from None
        raise


def create_private(path: Path) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def sync_folder(folder: Path) -> None:
    """Make the names in a folder last through a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Disk:
    """A folder of files, and the count of the room that is taken or promised."""

    def __init__(self, folder: Path, cap: int) -> None:
        self.folder, self.cap, self.used = folder, cap, 0
        self._spare = folder / "spare"
        self._lock = Lock()

    def path(self, job_id: str, kind: Kind) -> Path:
        return self.folder / f"{job_id}.{kind}"

    def take(self, room: int) -> None:
        """Count more bytes as used. Raises `disk_full` at the cap."""
        with self._lock:
            if self.used + room > self.cap:
                raise Problem(
                    "disk_full",
                    f"jobs may use {self.cap:,} bytes of disk and hold {self.used:,}, so there is "
                    f"no room for {room:,} more; delete finished jobs, or try again later",
                )
            self.used += room

    def adjust(self, room: int) -> None:
        with self._lock:
            self.used += room

    def check_free(self, room: int) -> None:
        """Spare a client an upload that the disk itself could not hold."""
        usage = shutil.disk_usage(self.folder)
        if usage.total and usage.free < room:  # Some network file systems report no size.
            raise disk_full()

    def remove(self, job_id: str, *kinds: Kind) -> None:
        for kind in kinds:
            with suppress(OSError):  # The next start removes what no job names.
                self.path(job_id, kind).unlink()

    def remove_all_but(self, kept: Container[Path]) -> None:
        """Clear what a killed server left half written. Files of other names are not ours."""
        for path in self.folder.iterdir():
            if _OURS.fullmatch(path.name) and path not in kept:
                path.unlink()

    def keep_spare(self) -> None:
        """Set room aside, so that on a full disk the database can still record a deletion."""
        if not self._spare.exists():
            try:
                with _reporting_no_space(), create_private(self._spare) as file:
                    file.write(os.urandom(_SPARE_BYTES))  # A file system may compress zeros.
            except Problem:
                self.use_spare()
                raise

    def use_spare(self) -> None:
        self._spare.unlink(missing_ok=True)


class Draft:
    """A file on its way to the disk. Closing removes it, unless it has been kept.

    One thread may close it while another writes.

    Attributes:
        size: the bytes written.
        room: what it has taken of the cap.
    """

    def __init__(self, disk: Disk, job_id: str, kind: Kind) -> None:
        self.size = self.room = 0
        self._disk, self._path = disk, disk.path(job_id, kind)
        self._file: BinaryIO | None = None
        self._over = False
        self._lock = Lock()

    @contextmanager
    def _using(self) -> Iterator[BinaryIO]:
        with self._lock, _reporting_no_space():
            if self._over:
                raise ValueError("the draft is closed")
            if self._file is None:
                self._path.unlink(missing_ok=True)
                self._file = create_private(self._path)
            yield self._file

    def reserve(self, room: int) -> None:
        """Hold this much of the cap in all."""
        with self._using():
            if room > self.room:
                self._disk.take(room - self.room)
                self.room = room

    def write(self, data: bytes | memoryview) -> None:
        with self._using() as file:
            self.size += file.write(data)

    def sync(self) -> None:
        with self._using() as file:
            file.flush()
            os.fsync(file.fileno())
            sync_folder(self._disk.folder)

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Keep the file if the block succeeds. Its room is then the block's to account for."""
        with self._using() as file:
            file.close()
            yield
            self._over = True
            self._disk.adjust(-self.room)

    def close(self) -> None:
        with self._lock:
            if not self._over:
                self._over = True
                self._disk.adjust(-self.room)
                if self._file is not None:
                    with suppress(OSError):  # It tries again to write what there was no room for.
                        self._file.close()
                    self._path.unlink(missing_ok=True)
