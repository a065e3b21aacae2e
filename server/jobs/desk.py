"""Takes jobs in and answers for them. A server whose default data folder is unusable has none."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import BinaryIO

import platformdirs
from starlette.requests import Request

from ...geometry import InputError
from ...models.inspection import inspection_options
from ..body import declared_size, receive_body
from ..problems import Problem
from ..service import Service, query_of
from ..settings import Settings
from ..trace import Trace
from ..upload import Envelope, Unwrapper
from .attempt import job_limits
from .disk import Draft
from .job import INSPECT, TASKS, UNFINISHED, Job, new_id, owner_mark
from .replies import JobStatus, status_of
from .runner import Runner
from .store import Policy, Store, room_for
from .table import StoreError

_log = logging.getLogger(__name__)

_REOPEN_SECONDS = 2.0
_FULL_QUEUE_SECONDS = 30
_NAME_LENGTH = 255


def open_store(settings: Settings) -> Store:
    try:
        folder = settings.data_dir or Path(platformdirs.user_data_dir("pointserve"))
    except RuntimeError:
        raise StoreError("this user has no home folder to keep jobs in") from None
    return Store(folder, Policy(settings.max_job_disk, settings.job_retention, settings.job_deaths))


class Desk:
    """Used from the event loop only. Raises `StoreError` if `--data-dir` cannot be used.

    Attributes:
        store: None while there is no usable folder.
        ended: how many jobs have ended since the start, by their state.
    """

    def __init__(self, service: Service) -> None:
        self.store: Store | None = None
        self.ended: Counter[str] = Counter()
        self._service, self._limits = service, job_limits(service.settings)
        self._runner: Runner | None = None
        self._tried = monotonic()
        self._opening = asyncio.Lock()
        try:
            self.store = open_store(service.settings)
        except StoreError as error:
            if service.settings.data_dir:
                raise
            _log.warning("Jobs are off: %s. --data-dir names another folder", error)

    async def run(self) -> None:
        """Work on the jobs until the server starts to stop."""
        if self.store:
            self._start(self.store)
        await self._service.stopping.wait()
        if self._runner:
            await self._runner.stop()

    def _start(self, store: Store) -> None:
        queued = store.counts["queued"]
        _log.info("Jobs are kept in %s, where %d are queued", store.disk.folder, queued)
        self._runner = Runner(self._service, store, self._note_end)

    async def _open(self) -> Store:
        """The folder may have come free: the last server can still be stopping at the start."""
        if not self.store:
            async with self._opening:
                due = monotonic() - self._tried > _REOPEN_SECONDS
                if not self.store and due and not self._service.stopping.is_set():
                    self._tried = monotonic()
                    try:
                        self.store = await asyncio.to_thread(open_store, self._service.settings)
                        self._start(self.store)
                    except StoreError as error:
                        _log.warning("Jobs are still off: %s", error)
        if not self.store:
            raise Problem(
                "jobs_unavailable",
                "this server takes no jobs, since another one has its data folder or it cannot "
                "use the folder; its log says which, and --data-dir gives it another",
            )
        return self.store

    async def submit(self, request: Request) -> JobStatus:
        """All that the headers can show is refused before the body is read."""
        trace: Trace = request.scope["trace"]
        settings, limits = self._service.settings, self._limits
        job = self._job_for(query_of(request), trace.caller)
        envelope = Envelope.of(request.headers)
        size = declared_size(request, limits.max_bytes)
        store = await self._open()
        self._service.check_alive()
        self._check_queue(store)
        self._hold_place(trace)

        upload = Draft(store.disk, job.id, "input")

        def keep(data: bytes | memoryview) -> None:
            limits.check(size=upload.size + len(data))
            upload.reserve(room_for(upload.size + len(data)))
            upload.write(data)

        unwrapper = Unwrapper(envelope, limits, keep)

        async def drain(pieces: list[bytes]) -> None:
            await asyncio.to_thread(unwrapper.write, pieces)

        def accept(pieces: list[bytes]) -> Job:
            unwrapper.write(pieces)
            name = (unwrapper.finish() or "")[-_NAME_LENGTH:]
            return store.add(replace(job, name=name), upload)

        try:
            with trace.stage("upload"):
                await asyncio.to_thread(store.make_room, upload, size)
                patience = settings.client_timeout
                last = await receive_body(request, limits.max_bytes, patience, None, drain)
                accepted = await asyncio.to_thread(accept, last)
        finally:
            await asyncio.to_thread(upload.close)
        trace.size = accepted.size
        self._wake()
        return status_of(accepted, None)

    def _job_for(self, query: dict[str, str], caller: str) -> Job:
        """The job that a query asks for, checked as the direct route for its task would."""
        service, job_id = self._service, new_id()
        manifests, owner = service.registry.manifests, owner_mark(job_id, caller)
        task = query.pop("task", None)
        if task == INSPECT:
            options = inspection_options(query)
            return Job(job_id, owner, None, None, INSPECT, options.output, query)
        name = query.pop("model", None)
        if task is None:
            if name is None and len(manifests) != 1:
                models = ", ".join(manifests)
                raise InputError(
                    "bad_parameter", f"a job needs a model; add ?model= one of {models}"
                )
            name = next(iter(manifests)) if name is None else name
            service.registry.check_name(name)
            task = manifests[name].task
        if task != "classification" and task != "segmentation":
            raise InputError("bad_parameter", f"task is {task[:80]!r}; expected {', '.join(TASKS)}")
        name = service.registry.choose(name, task)
        options = service.prediction_options(name, query)
        return Job(job_id, owner, name, manifests[name].weights_sha256, task, options.output, query)

    def _check_queue(self, store: Store) -> None:
        unfinished = sum(store.counts[state] for state in UNFINISHED)
        if unfinished >= self._service.settings.max_jobs:
            detail = f"the server has {unfinished} unfinished jobs, its limit; try again later"
            raise Problem("overloaded", detail, _FULL_QUEUE_SECONDS)

    def _hold_place(self, trace: Trace) -> None:
        """A transfer holds little memory, but counts among the requests in flight."""
        trace.held.callback(self._service.admission.admit(self._limits).release)

    async def _with_job[T](self, request: Request, use: Callable[[Store, Job], T]) -> T:
        """Another key's job is as unknown as one that never was."""
        store, caller = await self._open(), request.scope["trace"].caller

        def find_and_use() -> T:
            job = store.get(request.path_params["id"])
            if not job or not job.belongs_to(caller):
                raise Problem(
                    "unknown_job", "there is no such job here; it may have expired, or been deleted"
                )
            return use(store, job)

        return await asyncio.to_thread(find_and_use)

    async def status(self, request: Request) -> JobStatus:
        # First, since a job that has just ended would seem to run with no progress.
        attempt = self._runner and self._runner.attempt_at(request.path_params["id"])
        return await self._with_job(request, lambda _, job: status_of(job, attempt))

    async def open_result(self, request: Request) -> tuple[Job, BinaryIO]:
        trace: Trace = request.scope["trace"]

        def open_it(store: Store, job: Job) -> tuple[Job, BinaryIO]:
            if job.state == "done" and (file := store.open_result(job.id)):
                return job, trace.held.enter_context(file)
            raise _not_done(store.get(job.id) if job.state == "done" else job)

        self._hold_place(trace)
        return await self._with_job(request, open_it)

    async def delete(self, request: Request) -> JobStatus | None:
        """Cancel an unfinished job, and give it. Remove a finished one."""
        job = await self._with_job(request, lambda store, job: store.delete(job.id))
        if job is None:
            return None
        if self._runner:
            self._runner.cancel(job.id)
        self._note_end(job)
        self._wake()
        return status_of(job, None)

    def _wake(self) -> None:
        if self._runner:
            self._runner.wake()

    def _note_end(self, job: Job) -> None:
        self.ended[job.state] += 1
        fields = {"job": job.id, "model": job.model, "points": job.outcome.get("points")}
        fields["code"] = job.outcome.get("error", {}).get("code")
        if job.started and job.finished:
            fields["duration_ms"] = round(1e3 * (job.finished - job.started), 2)
        known = {key: value for key, value in fields.items() if value is not None}
        _log.info("Job %s ended: %s", job.id, job.state, extra={"fields": known})


def _not_done(job: Job | None) -> Problem:
    if job is None:
        return Problem("unknown_job", "the job has just been removed")
    if job.state in UNFINISHED:
        return Problem("not_done", f"the job is {job.state}; ask again once its state is done")
    reason = f"failed: {job.outcome['error']['detail']}" if job.outcome else "was cancelled"
    return Problem("not_done", f"there will be no result, since the job {reason}")
