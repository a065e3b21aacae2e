"""The routes under `/v1/jobs`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, BinaryIO

from fastapi import FastAPI, Request, Response
from starlette.responses import StreamingResponse

from ...models.options import Options
from .. import openapi
from .desk import Desk
from .job import TASKS
from .replies import JobStatus

_PIECE = 1 << 20
_PRIVATE = {"Cache-Control": "no-store"}  # A proxy must not keep a state, or a user's result.
_ANY_ROUTE = ("jobs_unavailable",)
_ONE_JOB = (*_ANY_ROUTE, "unknown_job")
_SUBMITTING = (
    *_ANY_ROUTE,
    *("bad_parameter", "wrong_task", "unknown_model", "truncated", "not_this_format"),
    *("too_large", "slow_upload", "overloaded", "device_failed", "disk_full"),
)


def add_jobs(app: FastAPI, desk: Desk) -> None:
    tags: list = ["jobs"]
    accepted = openapi.responses(*_SUBMITTING, model=JobStatus, description="It is on the disk.")
    accepted[202] = accepted.pop(200)
    one_job: dict[str, Any] = {"tags": tags, "openapi_extra": openapi.path_parameter("id")}

    @app.post(
        "/v1/jobs",
        summary="Queue a file, however large",
        tags=tags,
        status_code=202,
        responses=accepted,
        openapi_extra=openapi.upload_request(
            Options.model_fields,
            _query("model", "It may be left out where only one served model could be meant."),
            _query("task", "The model's own, unless it is `inspect`.", enum=TASKS),
        ),
    )
    async def submit_job(request: Request) -> Response:
        status = await desk.submit(request)
        # Relative, so that it holds behind a proxy that adds a prefix.
        return _reply(status, 202, Location=f"jobs/{status.id}")

    @app.get("/v1/jobs/{id}", responses=openapi.responses(*_ONE_JOB, model=JobStatus), **one_job)
    async def describe_job(request: Request) -> Response:
        return _reply(await desk.status(request))

    result = {
        "description": "What the direct route for the job's task would have given.",
        "content": {
            "application/json": {"schema": {"type": "object"}},
            openapi.FILE_TYPE: {"schema": {"type": "string", "format": "binary"}},
        },
    }

    @app.get(
        "/v1/jobs/{id}/result",
        responses=openapi.responses(*_ONE_JOB, "not_done", "overloaded", "disk_full", **result),
        **one_job,
    )
    async def get_job_result(request: Request) -> Response:
        job, file = await desk.open_result(request)
        length = {"Content-Length": str(job.outcome["result_bytes"])}
        headers = openapi.reply_headers(job.output) | length | _PRIVATE
        return StreamingResponse(_pieces(file), headers=headers)

    deleted = openapi.responses(*_ONE_JOB, "disk_full", model=JobStatus, description="Cancelled.")
    deleted[204] = {"description": "It had finished, and is removed with its result."}

    @app.delete("/v1/jobs/{id}", summary="Cancel or remove a job", responses=deleted, **one_job)
    async def delete_job(request: Request) -> Response:
        status = await desk.delete(request)
        return _reply(status) if status else Response(status_code=204)


def _query(name: str, meaning: str, **schema: Any) -> openapi.Json:
    return {
        "name": name,
        "in": "query",
        "description": meaning,
        "schema": {"type": "string"} | schema,
    }


def _reply(status: JobStatus, code: int = 200, **headers: str) -> Response:
    return Response(status.model_dump_json(), code, _PRIVATE | headers, "application/json")


async def _pieces(file: BinaryIO) -> AsyncIterator[bytes]:
    while piece := await asyncio.to_thread(file.read, _PIECE):
        yield piece
