"""Starts the queued jobs, records how they end, and removes them when they expire."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, time

from ...geometry import InputError
from ...models.device import DeviceError, fatal_error
from ..problems import Problem
from ..service import Service
from .attempt import Attempt
from .job import Job
from .store import STORE_FAULTS, Store

_log = logging.getLogger(__name__)

_PAUSED_SECONDS = 0.1
_RETRY_SECONDS = 2.0
_LONGEST_SLEEP = 60.0  # Expiry goes by the wall clock, which may jump.
_DEVICE_FAILED = "the server's GPU failed {} times at the same point of this job"


class Runner:
    """Used from the event loop only."""

    def __init__(self, service: Service, store: Store, on_end: Callable[[Job], None]) -> None:
        self._service, self._store, self._on_end = service, store, on_end
        self._tasks: dict[asyncio.Task[None], Attempt] = {}
        self._paused_until = 0.0
        self._woken = asyncio.Event()
        self._dispatcher = asyncio.create_task(self._dispatch())

    def wake(self) -> None:
        self._woken.set()

    def cancel(self, job_id: str) -> None:
        for task, attempt in self._tasks.items():
            if attempt.job.id == job_id:
                task.cancel()

    def attempt_at(self, job_id: str) -> Attempt | None:
        return {attempt.job.id: attempt for attempt in self._tasks.values()}.get(job_id)

    async def stop(self) -> None:
        """Leave the running jobs to the next start. This waits for the disk, not for them."""
        for task in (self._dispatcher, *self._tasks):
            task.cancel()
        try:
            await asyncio.to_thread(self._store.release)
        except STORE_FAULTS as error:
            _log.error("The running jobs could not be put back in the queue: %s", error)

    async def _dispatch(self) -> None:
        while True:
            self._woken.clear()
            try:
                sleep = await self._take_turn()
            except STORE_FAULTS as error:
                _log.error("Jobs are held up by their store: %s", error)
                sleep = _RETRY_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(sleep):
                    await self._woken.wait()

    async def _take_turn(self) -> float:
        """Gives the seconds until there may be more to do."""
        expiry = await asyncio.to_thread(self._store.expire)
        if not self._service.ready or monotonic() < self._paused_until:
            return _PAUSED_SECONDS
        while len(self._tasks) < self._service.settings.job_workers and not fatal_error():
            if not (job := await asyncio.to_thread(self._store.claim)):
                break
            self._start(job)
        return _LONGEST_SLEEP if expiry is None else min(expiry - time(), _LONGEST_SLEEP)

    def _start(self, job: Job) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            del self._tasks[task]
            self.wake()

        _log.info("Job %s is running", job.id, extra={"fields": {"job": job.id}})
        attempt = Attempt(self._service, self._store, job)
        task = asyncio.create_task(self._run(attempt))
        task.add_done_callback(forget)
        self._tasks[task] = attempt

    async def _run(self, attempt: Attempt) -> None:
        store, job_id = self._store, attempt.job.id
        try:
            self._ended(await attempt.run())
            return
        except asyncio.CancelledError:
            raise
        except InputError as error:
            code, detail = error.cause, error.message
        except Problem as problem:
            code, detail = problem.code, problem.detail
        except MemoryError:
            code, detail = "too_large", "the file needs more memory than the server has"
        except DeviceError as error:
            _log.error("The GPU failed: %s", error, extra={"fields": {"job": job_id}})
            code, detail = "device_failed", _DEVICE_FAILED
        except BaseException:  # A panic in an extension is no `Exception`.
            _log.exception("Job %s failed", job_id, extra={"fields": {"job": job_id}})
            code, detail = "internal_error", "the server failed; its log has the cause"

        if code == "device_failed":
            self._paused_until = monotonic() + _RETRY_SECONDS  # A full GPU may not stay so.
            alone = len(self._tasks) == 1
            await self._record(lambda: store.blame(job_id, code, detail, alone))
        else:
            await self._record(lambda: store.fail(job_id, code, detail))

    async def _record(self, change: Callable[[], Job | None]) -> None:
        """Until it is recorded, the job would show as running."""
        while True:
            try:
                return self._ended(await asyncio.to_thread(change))
            except STORE_FAULTS as error:
                _log.error("A job's end cannot be recorded yet: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    def _ended(self, job: Job | None) -> None:
        if job and job.finished:
            self._on_end(job)
