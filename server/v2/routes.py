"""The routes under /v2."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from ...geometry import InputError
from ...models.manifest import Manifest
from ..admission import Place
from ..problems import Problem
from ..service import Service, query_of
from ..steps import label
from ..tickets import Steps
from ..trace import Trace
from . import document, outputs, schemas
from .inference import VERSION, Inference
from .inputs import INPUTS

Endpoint = Callable[[Request], Awaitable[Response]]


def add_open_inference(app: FastAPI, service: Service) -> None:
    routes = _Routes(service)

    def add(path: str, endpoint: Endpoint, method: str, described: dict[str, Any]) -> None:
        name = endpoint.__name__ + ("_of_version" if "{version}" in path else "")
        app.add_api_route(
            path, endpoint, methods=[method], name=name, tags=["open inference"], **described
        )

    add("/v2", routes.server_metadata, "GET", document.metadata(schemas.ServerMetadata))
    add("/v2/health/live", routes.server_live, "GET", document.probe(schemas.Live))
    add("/v2/health/ready", routes.server_ready, "GET", document.probe(schemas.Ready))
    for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        add(path, routes.model_metadata, "GET", document.metadata(schemas.ModelMetadata, path))
        add(f"{path}/ready", routes.model_ready, "GET", document.probe(schemas.ModelReady, path))
        add(f"{path}/infer", routes.infer, "POST", document.inference(path))


class _Routes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._metadata = {
            "name": "pointserve",
            "version": version("pointserve"),
            "extensions": ["binary_tensor_data", "parameters"],
        }

    async def server_metadata(self, request: Request) -> Response:
        return JSONResponse(self._metadata)

    async def server_live(self, request: Request) -> Response:
        return _probe("live", self._service.check_alive)

    async def server_ready(self, request: Request) -> Response:
        return _probe("ready", self._service.check_wanted)

    async def model_ready(self, request: Request) -> Response:
        name, _ = self._model(request)
        return _probe("ready", self._service.check_wanted, name=name)

    async def model_metadata(self, request: Request) -> Response:
        """Send `file` alone, or `points` with any of the other inputs."""
        name, manifest = self._model(request)
        head = {"name": name, "versions": [VERSION], "platform": "pointserve"}
        tensors = {"inputs": _listed(INPUTS), "outputs": _listed(outputs.described(manifest))}
        return JSONResponse(head | tensors)

    async def infer(self, request: Request) -> Response:
        """Label a file, or arrays of points."""
        service = self._service
        trace: Trace = request.scope["trace"]
        trace.model, _ = self._model(request)
        service.check_ready()
        served = service.registry.models[trace.model]
        manifest = served.pipeline.manifest
        inference = Inference(request.headers, query_of(request), manifest, trace.id)

        def work(pieces: list[bytes], place: Place) -> Steps[Response]:
            with trace.stage("read"):
                shape, options = inference.read(pieces, place.limits)
            place.settle(shape)
            prediction = yield from label(served, shape, options, trace, place=place)
            with trace.stage("write"):
                return inference.write(prediction)

        return await service.answer(request, work)

    def _model(self, request: Request) -> tuple[str, Manifest]:
        name, registry = request.path_params["name"], self._service.registry
        registry.check_name(name)
        if request.path_params.get("version", VERSION) != VERSION:
            raise InputError("unknown_model", f"the only version of {name} is {VERSION}")
        return name, registry.manifests[name]


def _probe(state: str, check: Callable[[], None], **more: str) -> Response:
    """The protocol says no with a 4xx."""
    try:
        check()
    except Problem as problem:
        return JSONResponse({**more, state: False, "error": problem.detail}, 400)
    return JSONResponse({**more, state: True})


def _listed(tensors: dict[str, tuple[str, list[int]]]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": datatype, "shape": shape}
        for name, (datatype, shape) in tensors.items()
    ]
