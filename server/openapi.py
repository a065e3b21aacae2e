"""The parts of the OpenAPI document that FastAPI cannot infer from routes that stream."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from fastapi import FastAPI

from ..models.inspection import INSPECTION_OUTPUTS, READING_OPTIONS
from ..models.options import Options
from .guard import is_open
from .problems import JOB_STATUSES, MEDIA_TYPE, RETRY_AFTER, STATUSES
from .registry import ROUTES
from .service import Service

Json = dict[str, Any]

FILE_TYPE = "application/octet-stream"
_FILE: Json = {"type": "string", "format": "binary"}
_VIEW = (
    "A `view` is a safetensors file. It has `points` (N, 3) float32, at most 2 million, and where "
    "they apply, `colors` (N, 3), `triangles` (T, 3) and the attached `file`. `rows`, `labels` and "
    "`confidence` have a value for each point, or for each triangle where `figure.on` is `faces`; "
    "`rows` are the file's own. The metadata holds two JSON texts: `reply`, and `figure`, by which "
    "`origin + points * scale` are the file's coordinates."
)


def reply_headers(output: str) -> dict[str, str]:
    """Those of a result in this format."""
    if output == "json":
        return {"Content-Type": "application/json"}
    name = f'attachment; filename="labelled.{output}"'
    return {"Content-Type": FILE_TYPE, "Content-Disposition": name}


def _header(meaning: str, type: str = "string") -> Json:
    return {"description": meaning, "required": True, "schema": {"type": type}}


_HEADERS = {
    "X-Request-ID": _header("The request's own id if it sent a usable one, else a new one."),
    "Server-Timing": _header("Milliseconds in each stage."),
}


def responses(*codes: str, **success: Any) -> dict[int | str, Json]:
    """A route's responses: 200 with the given keys, and a problem for each of the codes."""
    described: dict[int | str, Json] = {200: {"headers": _HEADERS, **success}}
    ordered = sorted({*codes, "internal_error"}, key=lambda code: (STATUSES[code], code))
    for status, group in groupby(ordered, STATUSES.__getitem__):
        names = list(group)
        properties = {
            "title": {"type": "string"},
            "status": {"type": "integer", "const": status},
            "code": {"type": "string", "enum": names},
            "detail": {"type": "string", "description": "What a person can do about it."},
            "request_id": {"type": "string"},
        }
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        headers = dict(_HEADERS)
        if retried := RETRY_AFTER.keys() & names:
            always = len(retried) == len(names)
            headers["Retry-After"] = _header("Seconds to wait.", "integer") | {"required": always}
        described[status] = {
            "description": ", ".join(f"`{name}`" for name in names),
            "headers": headers,
            "content": {MEDIA_TYPE: {"schema": schema}},
        }
    return described


def to_v2_form(response: Json) -> None:
    """If it is a problem, give it the form that errors have in the Open Inference Protocol."""
    if problem := response.get("content", {}).get(MEDIA_TYPE):
        own = problem["schema"]["properties"]
        keys = {"error": own["detail"], "code": own["code"], "request_id": own["request_id"]}
        schema = {"type": "object", "properties": keys, "required": list(keys)}
        response["content"] = {"application/json": {"schema": schema}}


def upload_responses(**success: Any) -> dict[int | str, Json]:
    others = {"unknown_route", "wrong_method", "unauthorized", "forbidden", *JOB_STATUSES}
    return responses(*STATUSES.keys() - others, **success)


def prediction_responses(reply: type) -> dict[int | str, Json]:
    return upload_responses(
        model=reply,
        description=f"JSON, or the file that `output` asks for.\n\n{_VIEW}",
        content={FILE_TYPE: {"schema": _FILE}},
    )


def model_parameter(models: list[str] | None) -> Json:
    """For a route that these models answer; None where they are not to be told."""
    return {
        "name": "model",
        "in": "query",
        "required": len(models or ()) > 1,
        "description": "It may be left out where only one served model does this task.",
        "schema": {"type": "string", **({"enum": models} if models else {})},
    }


def keep_current(app: FastAPI, service: Service) -> None:
    """Have the document follow the served models, and say what guards each route."""
    generate = app.openapi

    def document() -> Json:
        described = generate()
        code = "unauthorized" if service.keys else "forbidden"
        status = STATUSES[code]
        for path, operations in described["paths"].items():
            for operation in () if is_open(path) else operations.values():
                refusal = operation["responses"][str(status)] = responses(code)[status]
                if path.startswith("/v2"):
                    to_v2_form(refusal)
                if service.keys:
                    operation["security"] = [{"key": []}]
        if service.keys:  # Anyone may read the document, so it then names no model.
            schemes = {"key": {"type": "http", "scheme": "bearer"}}
            described["components"]["securitySchemes"] = schemes
        else:
            for task, route in ROUTES.items():
                parameters = described["paths"][route]["post"]["parameters"]
                parameters[0] = model_parameter(service.registry.names_for(task))
        return described

    app.openapi = document


def inspection_request() -> Json:
    output = {
        "name": "output",
        "in": "query",
        "description": "`view` adds the shape itself, to draw.",
        "schema": {"type": "string", "enum": INSPECTION_OUTPUTS, "default": "json"},
    }
    return upload_request(READING_OPTIONS, output)


def upload_request(names: Iterable[str], *first: Json) -> Json:
    """The query and body of a route that takes a file and these options."""
    options = Options.model_json_schema()["properties"]
    form = {
        "type": "object",
        "properties": {"file": _FILE},
        "required": ["file"],
        "additionalProperties": False,
    }
    return {
        "parameters": [*first, *(_parameter(name, options[name]) for name in names)],
        "requestBody": {
            "required": True,
            "description": "The file, gzipped or not: in a form, or as the body with any type.",
            "content": {"multipart/form-data": {"schema": form}, FILE_TYPE: {"schema": _FILE}},
        },
    }


def _parameter(name: str, field: Json) -> Json:
    """An option as a query parameter. A query has no null: the option is left out instead."""
    schema = {k: v for k, v in field.items() if k not in ("title", "description") and v is not None}
    kinds = [kind for kind in schema.pop("anyOf", []) if kind.get("type") != "null"]
    if kinds:
        schema |= kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
    described = {"name": name, "in": "query", "description": field.get("description", "")}
    return described | {"schema": schema, "explode": False}


def path_parameter(name: str) -> Json:
    """Declared here, since FastAPI would list a 422 that the route never gives."""
    parameter = {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
    return {"parameters": [parameter]}
