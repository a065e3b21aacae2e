"""The routes under /v2 in the OpenAPI document. Each function gives `add_api_route` arguments."""

from typing import Any

from .. import openapi
from ..openapi import FILE_TYPE, Json
from . import schemas
from .inference import VERSION
from .tensors import HEADER_LENGTH

_BYTES = {FILE_TYPE: {"schema": {"type": "string", "format": "binary"}}}
_EXAMPLE = {
    "inputs": [
        {
            "name": "points",
            "datatype": "FP64",
            "shape": [4, 3],
            "data": [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]],
        },
        {
            "name": "faces",
            "datatype": "INT64",
            "shape": [4, 3],
            "data": [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]],
        },
    ]
}


def metadata(reply: type, path: str = "") -> Json:
    codes = ["unknown_model"] if path else []
    return _route(path, openapi.responses(*codes, model=reply))


def probe(reply: type, path: str = "") -> Json:
    route = metadata(reply, path)
    route["responses"][400] = route["responses"][200] | {"description": "No; `error` says why."}
    return route


def inference(path: str) -> Json:
    responses = openapi.upload_responses(
        model=schemas.InferenceResponse,
        description=f"JSON. Where {HEADER_LENGTH} gives its length, binary tensors follow it.",
        content=_BYTES,
    )
    route = _route(path, responses)
    length = {
        "name": HEADER_LENGTH,
        "in": "header",
        "description": "The JSON's length, if binary tensors follow it; 0 if the body is a file.",
        "schema": {"type": "integer", "minimum": 0},
    }
    schema = schemas.InferenceRequest.model_json_schema()
    as_json = {"schema": _inlined(schema, schema.pop("$defs")), "example": _EXAMPLE}
    route["openapi_extra"]["parameters"].append(length)
    route["openapi_extra"]["requestBody"] = {
        "required": True,
        "content": {"application/json": as_json, **_BYTES},
    }
    return route


def _route(path: str, responses: dict[int | str, Json]) -> Json:
    for response in responses.values():
        openapi.to_v2_form(response)
    in_path = {"name": {"type": "string"}, "version": {"type": "string", "enum": [VERSION]}}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schema}
        for name, schema in in_path.items()
        if f"{{{name}}}" in path
    ]
    return {"responses": responses, "openapi_extra": {"parameters": parameters}}


def _inlined(schema: Any, definitions: Json) -> Any:
    """FastAPI collects the components of only those bodies that it parses itself."""
    if isinstance(schema, list):
        return [_inlined(each, definitions) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(value, definitions) for key, value in schema.items()}
