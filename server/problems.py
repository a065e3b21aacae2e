"""Errors as RFC 9457 problem documents. This is the one place that gives a code its status."""

from http import HTTPStatus
from typing import get_args

import orjson
from starlette.responses import Response
from starlette.types import Scope

from ..geometry.errors import Cause

MEDIA_TYPE = "application/problem+json"

JOB_STATUSES = {"unknown_job": 404, "not_done": 409, "jobs_unavailable": 503, "disk_full": 507}
STATUSES: dict[str, int] = dict.fromkeys(get_args(Cause), 422) | {
    "unauthorized": 401,
    "forbidden": 403,
    "unknown_model": 404,
    "unknown_route": 404,
    "wrong_method": 405,
    "slow_upload": 408,
    "too_large": 413,
    "overloaded": 429,
    "internal_error": 500,
    "not_ready": 503,
    "device_failed": 503,
    "timeout": 504,
    **JOB_STATUSES,
}
RETRY_AFTER = {"overloaded": "1", "not_ready": "2"}  # seconds


class Problem(Exception):
    """A refusal that is the server's own, where an `InputError` is the pipeline's."""

    def __init__(self, code: str, detail: str, retry_after: int | None = None) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.retry_after = retry_after


def problem_response(code: str, detail: str, scope: Scope) -> Response:
    """Under /v2 it has the form that the Open Inference Protocol gives errors."""
    status = HTTPStatus(STATUSES[code])
    document = {
        "title": status.phrase,
        "status": status.value,
        "code": code,
        # A detail may quote bytes of a file that are not UTF-8.
        "detail": detail.encode(errors="backslashreplace").decode(),
        "request_id": scope["trace"].id,
    }
    headers = {"Retry-After": RETRY_AFTER[code]} if code in RETRY_AFTER else {}
    if code == "unauthorized":
        headers["WWW-Authenticate"] = "Bearer"
    if f"{scope['path']}/".removeprefix(scope.get("root_path", "")).startswith("/v2/"):
        error = {"error": document["detail"], "code": code, "request_id": document["request_id"]}
        return Response(orjson.dumps(error), status, headers, "application/json")
    return Response(orjson.dumps(document), status, headers, MEDIA_TYPE)
