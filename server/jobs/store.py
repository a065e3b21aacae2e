"""The jobs that a server has accepted, and each change of their state.

A row is what makes a file count. A file is on the disk before a row names it and is removed after
none does, so a kill at any moment leaves at worst a stray file, which the next start removes.
"""

import logging
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from sqlite3 import DatabaseError
from threading import Lock
from time import time
from typing import Any, BinaryIO

from ..problems import Problem
from .disk import Disk, Draft, sync_folder
from .job import UNFINISHED, Job, State
from .table import StoreError, Table

_log = logging.getLogger(__name__)

STORE_FAULTS = (OSError, DatabaseError, Problem)  # what a full or failing disk raises
RECORD_BYTES = 16 << 10  # what a job counts for, beside its files
_EXPIRED_AT_ONCE = 500
_LAST_DATE = 253_402_214_400  # the end of the year 9999
_CRASHED = (
    "the server died {} times at the same point of this job, perhaps for lack of memory; "
    "split the file, or give the server more"
)


@dataclass(frozen=True)
class Policy:
    """The cap in bytes, the seconds for which a finished job stays, and the deaths allowed."""

    cap: int
    retention: float
    deaths: int


def room_for(size: int) -> int:
    """What an unfinished job counts for: its upload, and as much again for the result."""
    return RECORD_BYTES + 2 * size


def failure(code: str, detail: str) -> dict[str, Any]:
    # A detail may quote bytes of a file that are not UTF-8.
    return {"error": {"code": code, "detail": detail.encode(errors="backslashreplace").decode()}}


class Store:
    """Calls wait for the disk, and may come from any thread. Raises `StoreError` if unusable.

    Attributes:
        counts: how many jobs are in each state.
    """

    def __init__(self, data_dir: Path, policy: Policy) -> None:
        self.policy = policy
        self.disk = Disk(data_dir / "jobs", policy.cap)
        self.counts: Counter[str] = Counter()
        self._lock = Lock()
        self._released = False
        folder = self.disk.folder
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)  # Kubernetes opens a volume to its group at each mount.
            self._table = Table(folder / "jobs.sqlite", self.disk)
            try:
                self._recover()
            except BaseException:
                self.close()
                raise
        except StoreError:
            raise
        except STORE_FAULTS as error:
            reason = getattr(error, "strerror", None) or getattr(error, "detail", error)
            raise StoreError(f"cannot keep jobs in {folder}: {reason}") from None

    def close(self) -> None:
        with self._lock:
            self._table.close()

    def _recover(self) -> None:
        named = set()
        for job in self._table.select(""):
            self._count(job, 1)
            if job.state in (*UNFINISHED, "done"):
                named.add(self.disk.path(job.id, "result" if job.state == "done" else "input"))
        self.disk.remove_all_but(named)
        if not self.counts:
            sync_folder(self.disk.folder.parent)
        running = list(self._table.select("WHERE state = 'running' ORDER BY queued"))
        for job in running:
            _log.warning("Job %s was running when the server died", job.id)
            self.blame(job.id, "crashed", _CRASHED, alone=len(running) == 1)

    def _count(self, job: Job, sign: int) -> None:
        self.counts[job.state] += sign
        self.disk.adjust(sign * job.room)

    def _find(self, job_id: str, *states: State) -> Job | None:
        found = [*self._table.select("WHERE id = ?", job_id)]
        return found[0] if found and (not states or found[0].state in states) else None

    def _change(self, job: Job, **changes: Any) -> Job:
        changed = replace(job, **changes)
        self._table.put(changed)
        self._count(changed, 1)
        self._count(job, -1)
        return changed

    def _end(self, job: Job, state: State, outcome: dict[str, Any], **changes: Any) -> Job:
        now, room = time(), RECORD_BYTES + outcome.get("result_bytes", 0)
        times = {"finished": now, "expires": min(now + self.policy.retention, _LAST_DATE)}
        job = self._change(job, state=state, outcome=outcome, room=room, **times, **changes)
        self.disk.remove(job.id, "input")
        return job

    def _remove(self, jobs: list[Job]) -> None:
        self._table.delete([job.id for job in jobs])
        for job in jobs:
            self.disk.remove(job.id, "input", "result")
            self._count(job, -1)

    def get(self, job_id: str) -> Job | None:
        with self._lock:
            job = self._find(job_id)
        return job if job and (job.expires is None or time() < job.expires) else None

    def make_room(self, upload: Draft, size: int) -> None:
        """Before an upload that says it has this size. Raises `disk_full`."""
        if room_for(size) > self.disk.cap:
            raise Problem(
                "disk_full",
                f"the file and its result need about {room_for(size):,} bytes of disk, and all "
                f"jobs together may use {self.disk.cap:,}; the server's --max-job-disk sets that",
            )
        with self._lock:
            self.disk.keep_spare()
        self.disk.check_free(room_for(size))
        upload.reserve(room_for(size))

    def add(self, job: Job, upload: Draft) -> Job:
        """Accept a job. From here on it outlasts a kill or a power cut."""
        upload.reserve(room_for(upload.size))
        upload.sync()
        with self._lock, upload.keeping():
            now = time()
            job = replace(
                job, size=upload.size, room=room_for(upload.size), created=now, queued=now
            )
            self._table.put(job)
            self._count(job, 1)
        return job

    def claim(self) -> Job | None:
        """Start the job whose turn it is, unless it must wait for those that are running."""
        with self._lock:
            running = [*self._table.select("WHERE state = 'running'")]
            first = [*self._table.select("WHERE state = 'queued' ORDER BY queued LIMIT 1")]
            if self._released or not first:
                return None
            if running and any(job.suspect for job in (*first, *running)):
                return None
            return self._change(first[0], state="running", started=time(), step="")

    def note_step(self, job_id: str, step: str) -> None:
        with self._lock:
            if job := self._find(job_id, "running"):
                self._change(job, step=step)

    def finish(self, job: Job, result: bytes, outcome: dict[str, Any]) -> Job | None:
        """Keep a result, unless the job is no longer running. Raises `disk_full`."""
        with closing(Draft(self.disk, job.id, "result")) as draft:
            draft.reserve(len(result) - job.size)  # The rest was set aside with the upload.
            draft.write(result)
            draft.sync()
            with self._lock:
                if not (current := self._find(job.id, "running")):
                    return None
                with draft.keeping():
                    outcome = outcome | {"result_bytes": draft.size}
                    return self._end(current, "done", outcome, weights=job.weights)

    def fail(self, job_id: str, code: str, detail: str) -> Job | None:
        with self._lock:
            job = self._find(job_id, "running")
            return job and self._end(job, "failed", failure(code, detail))

    def release(self) -> None:
        """For an orderly stop: put the running jobs back in their places, and start no more."""
        with self._lock:
            self._released = True
            for job in [*self._table.select("WHERE state = 'running'")]:
                self._change(job, state="queued", started=None)

    def blame(self, job_id: str, code: str, detail: str, alone: bool) -> Job | None:
        """Queue a job again, behind the others, after a death of the server or its device.

        A job that causes deaths causes them at the same step, while kills from outside fall
        anywhere. So it fails, with `detail` and the count in its braces, only once one step has
        had its share. A death in company, or while it only waited, does not count.
        """
        with self._lock:
            if not (job := self._find(job_id, "running")):
                return None
            deaths = [*job.deaths, job.step] if alone and job.step else job.deaths
            if alone and (count := deaths.count(job.step)) >= self.policy.deaths:
                return self._end(job, "failed", failure(code, detail.format(count)), deaths=deaths)
            return self._change(
                job, state="queued", queued=time(), started=None, deaths=deaths, suspect=True
            )

    def delete(self, job_id: str) -> Job | None:
        """Cancel an unfinished job, and give it. Remove a finished one."""
        with self._lock:
            job = self._find(job_id)
            if job and job.state in UNFINISHED:
                return self._end(job, "cancelled", {})
            if job:
                self._remove([job])
        return None

    def open_result(self, job_id: str) -> BinaryIO | None:
        """A done job's result, which stays readable if the job is then removed."""
        with self._lock:
            if not (job := self._find(job_id, "done")):
                return None
            path = self.disk.path(job_id, "result")
            if path.exists() and path.stat().st_size == job.outcome["result_bytes"]:
                return path.open("rb")
            detail = "the result was removed from the server's data folder, or changed there"
            self._end(job, "failed", failure("internal_error", detail))
            self.disk.remove(job_id, "result")
        return None

    def expire(self) -> float | None:
        """Remove jobs whose time is up. Gives the time at which to call again."""
        with self._lock:
            clause = f"WHERE expires <= ? LIMIT {_EXPIRED_AT_ONCE}"
            if expired := [*self._table.select(clause, time())]:
                self._remove(expired)
            first = [*self._table.select("WHERE expires IS NOT NULL ORDER BY expires LIMIT 1")]
        return first[0].expires if first else None
