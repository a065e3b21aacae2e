"""One run of a job, from its file to its result."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from ...geometry import Limits, Shape, read
from ...models.options import Options
from ...models.prediction import Segmentation
from ..devices import Served
from ..problems import Problem
from ..service import Service
from ..settings import Settings
from ..steps import label
from ..tickets import Steps
from ..trace import Abandoned, Trace
from .job import INSPECT, Job
from .store import STORE_FAULTS, Store

_log = logging.getLogger(__name__)

Stage = Literal["wait", "read", "prepare", "infer", "write"]
Result = tuple[bytes, dict[str, Any]]

# The progress at which the network's samples begin and end.
_FIRST_SAMPLE, _LAST_SAMPLE = 0.05, 0.95
_INFER_STEPS = 10
_REPLACED = "The model was replaced while the job waited, and its new version made this result."


def job_limits(settings: Settings) -> Limits:
    return Limits(settings.max_job_bytes, settings.max_job_points)


class Attempt:
    """The work runs on the scheduler's workers, which set `stage` and `progress` as they go."""

    def __init__(self, service: Service, store: Store, job: Job) -> None:
        self.job = job
        self.stage: Stage = "wait"
        self.progress = 0.0
        self.trace = Trace(job.id)
        self._service, self._store = service, store
        self._step = job.step
        self._place = service.admission.admit(job_limits(service.settings), background=True)

    async def run(self) -> Job | None:
        """The job, done; or None if it was cancelled meanwhile."""
        try:
            body, outcome = await self._result()
            return await asyncio.to_thread(self._store.finish, self.job, body, outcome)
        finally:
            self._place.release()

    async def _result(self) -> Result:
        while True:
            await self._place.wait(self.job.size)
            ticket = self._service.scheduler.submit(self._work(), self.trace, background=True)
            try:
                return await ticket
            except asyncio.CancelledError:
                with suppress(Abandoned):
                    await ticket  # A thread cannot be stopped, and it still has the file.
                raise
            except Problem as problem:
                if problem.code != "overloaded":  # It unpacks to more than there is room for now.
                    raise
            _log.info(
                "Job %s waits for memory", self.job.id, extra={"fields": {"job": self.job.id}}
            )
            self.stage = "wait"
            await asyncio.to_thread(self._note, "")

    def _work(self) -> Steps[Result]:
        options = Options.parse(self.job.options)
        if self.job.task == INSPECT:
            shape = self._read(options)
            self._enter("prepare")
            return self._service.describe(shape, options, self.trace), {"points": len(shape.points)}

        served = self._model()
        shape = self._read(options)
        self._enter("prepare")
        prediction = yield from label(served, shape, options, self.trace, self._count, self._place)
        if (weights := served.pipeline.manifest.weights_sha256) != self.job.weights:
            self.job = replace(self.job, weights=weights)
            prediction = replace(prediction, notes=(*prediction.notes, _REPLACED))
        with self.trace.stage("write"):
            body = prediction.encode(options.output)
        counts = prediction.counts if isinstance(prediction, Segmentation) else None
        return body, {"points": len(shape.points), "counts": counts, "notes": prediction.notes}

    def _model(self) -> Served:
        """The version that is served now. The job keeps it, whatever happens to its folder."""
        name, task = self.job.model, self.job.task
        if not (served := self._service.registry.models.get(name or "")):
            raise Problem("unknown_model", f"the model {name} was removed while the job waited")
        if served.pipeline.task != task:
            raise Problem(
                "wrong_task",
                f"while the job waited, {name} was replaced by one that does no {task}",
            )
        return served

    def _read(self, options: Options) -> Shape:
        self._enter("read")
        path, limits = self._store.disk.path(self.job.id, "input"), self._place.limits
        with self.trace.stage("read"):
            try:
                shape = read(
                    path, options.format, columns=options.columns, name=self.job.name, limits=limits
                )
            except FileNotFoundError:  # as a cancel does too
                detail = "the upload was removed from the server's data folder"
                raise Problem("internal_error", detail) from None
        self._place.settle(shape)
        self.trace.points, self.progress = len(shape.points), _FIRST_SAMPLE / 2
        return shape

    def _count(self, done: int, total: int) -> None:
        share = done / total if done < total else 1
        self.progress = _FIRST_SAMPLE + share * (_LAST_SAMPLE - _FIRST_SAMPLE)
        if share < 1:
            self._enter("infer", f"infer {int(share * _INFER_STEPS)}")
        else:
            self._enter("write")

    def _enter(self, stage: Stage, step: str | None = None) -> None:
        self._note(step or stage)
        self.stage = stage

    def _note(self, step: str) -> None:
        """Leave word of where the work is, in case the server dies there."""
        if step != self._step:
            self._step = step
            with suppress(*STORE_FAULTS):
                self._store.note_step(self.job.id, step)
