"""What a client is told of a job."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from .attempt import Attempt, Stage
from .job import Job, State


class JobError(BaseModel):
    code: str = Field(description="What a direct request would be refused with, or `crashed`.")
    detail: str


class JobStatus(BaseModel):
    id: str
    state: State
    progress: float = Field(ge=0, le=1, description="It starts again at 0 after a restart.")
    stage: Stage | None = Field(description="What a running job is at; `wait` is for memory.")
    model: str | None
    task: Literal["classification", "segmentation", "inspect"]
    output: str
    points: int | None = Field(description="Known once the file has been read.")
    counts: dict[str, int] | None = Field(description="A finished segmentation's rows by class.")
    notes: list[str] = Field(description="What was assumed, estimated or left out.")
    result_bytes: int | None
    error: JobError | None = Field(description="Why it failed.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    expires_at: datetime | None = Field(description="When a finished job and its result go.")


def status_of(job: Job, attempt: Attempt | None) -> JobStatus:
    status = {name: getattr(job, name) for name in ("id", "state", "model", "task", "output")}
    status |= dict.fromkeys(("stage", "points", "counts", "result_bytes", "error"))
    status |= {"progress": float(job.state == "done"), "notes": [], **job.outcome}
    if job.state == "running":
        status["stage"] = "wait"
        if attempt:
            progress, points = round(attempt.progress, 4), attempt.trace.points
            status |= {"stage": attempt.stage, "progress": progress, "points": points}
    for name in ("created", "started", "finished", "expires"):
        seconds = getattr(job, name)
        status[f"{name}_at"] = seconds and datetime.fromtimestamp(seconds, UTC)
    return JobStatus.model_validate(status)
