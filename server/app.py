"""The routes."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version

import orjson
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Match

from ..models.networks import Task
from ..models.options import Options
from . import openapi, schemas
from .direct import DirectMiddleware, DirectRoute
from .exchange import ExchangeMiddleware
from .guard import GuardMiddleware
from .jobs.desk import Desk
from .jobs.metrics import JobMetrics
from .jobs.routes import add_jobs
from .metrics import MEDIA_TYPE, Metrics
from .problems import problem_response
from .registry import ROUTES, Registry
from .service import Service
from .v2.routes import add_open_inference
from .viewer import add_pages


def create_app(service: Service, desk: Desk) -> FastAPI:
    app = FastAPI(
        title="pointserve",
        summary="Classify and segment 3D files with Point Transformers.",
        version=version("pointserve"),
        docs=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={404: _no_route, 405: _no_route},
        generate_unique_id_function=lambda route: route.name,
    )
    metrics = app.state.metrics = Metrics(service, JobMetrics(desk))
    _add_middleware(app, service, metrics)
    openapi.keep_current(app, service)
    _add_predictions(app, service)
    _add_inspection(app, service)
    add_jobs(app, desk)
    _add_models(app, service.registry)
    add_open_inference(app, service)
    _add_operations(app, service, metrics)
    add_pages(app)
    return app


def _add_middleware(app: FastAPI, service: Service, metrics: Metrics) -> None:
    """From the innermost out."""
    app.add_middleware(DirectMiddleware, routes=app.routes, root_path=service.settings.root_path)
    app.add_middleware(GuardMiddleware, settings=service.settings, keys=service.keys)
    app.add_middleware(ExchangeMiddleware, metrics=metrics)
    if origins := service.settings.cors_origins:
        exposed = [
            "Content-Disposition",
            "Location",
            "Retry-After",
            "Server-Timing",
            "X-Request-ID",
        ]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "HEAD", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=exposed,
        )


def _json(content: object) -> Response:
    return Response(orjson.dumps(content), media_type="application/json")


async def _no_route(request: Request, error: HTTPException) -> Response:
    trace, headers = request.scope["trace"], {}
    if error.status_code == 405:
        # The router names the methods of only the first route that has the path.
        routes = [
            each for each in request.app.routes if each.matches(request.scope)[0] != Match.NONE
        ]
        methods = {name for each in routes for name in each.methods}
        headers["Allow"] = ", ".join(sorted(methods | {"HEAD"} if "GET" in methods else methods))
        trace.code, detail = "wrong_method", f"this route takes {headers['Allow']}"
    else:
        trace.code, detail = "unknown_route", "there is no such route; /docs lists them"
    response = problem_response(trace.code, detail, request.scope)
    response.headers.update(headers)
    return response


def _add_predictions(app: FastAPI, service: Service) -> None:
    def endpoint(task: Task) -> Callable[[Request], Awaitable[Response]]:
        async def predict(request: Request) -> Response:
            body, options = await service.predict(request, task)
            return Response(body, headers=openapi.reply_headers(options.output))

        return predict

    described: dict[Task, tuple[str, type]] = {
        "classification": ("Give a shape one class", schemas.Classification),
        "segmentation": ("Label each point or face", schemas.Segmentation),
    }
    for task, (summary, reply) in described.items():
        app.router.add_api_route(
            ROUTES[task],
            endpoint(task),
            methods=["POST"],
            route_class_override=DirectRoute,
            name=ROUTES[task].rpartition("/")[2],
            summary=summary,
            tags=["predictions"],
            responses=openapi.prediction_responses(reply),
            openapi_extra=openapi.upload_request(
                Options.model_fields, openapi.model_parameter(None)
            ),
        )


def _add_inspection(app: FastAPI, service: Service) -> None:
    @app.post(
        "/v1/inspect",
        summary="Say what a file holds, and which models can take it",
        tags=["predictions"],
        responses=openapi.prediction_responses(schemas.Inspection),
        openapi_extra=openapi.inspection_request(),
    )
    async def inspect(request: Request) -> Response:
        body, options = await service.inspect(request)
        return Response(body, headers=openapi.reply_headers(options.output))


def _add_models(app: FastAPI, registry: Registry) -> None:
    @app.get("/v1/models", tags=["models"], responses=openapi.responses(model=schemas.ModelList))
    async def list_models() -> Response:
        return _json(registry.listing())

    @app.get(
        "/v1/models/{name}",
        tags=["models"],
        responses=openapi.responses("unknown_model", model=schemas.ModelSummary),
        openapi_extra=openapi.path_parameter("name"),
    )
    async def describe_model(request: Request) -> Response:
        name = request.path_params["name"]
        registry.check_name(name)
        return _json(registry.summary(name))


def _add_operations(app: FastAPI, service: Service, metrics: Metrics) -> None:
    tags: list = ["operations"]

    async def alive(request: Request) -> Response:
        """Answers from the start. It fails only when the process needs a restart."""
        service.check_alive()
        return _json({"status": "alive"})

    async def ready(request: Request) -> Response:
        """Succeeds once every model is loaded and every kernel compiled, until a stop begins."""
        service.check_wanted()
        return _json({"status": "ready"})

    for path, probe, codes in (("/healthz", alive, ()), ("/readyz", ready, ("not_ready",))):
        replies = openapi.responses("device_failed", *codes, model=schemas.Health)
        add = partial(app.router.add_api_route, path, probe, route_class_override=DirectRoute)
        add(tags=tags, responses=replies)
        add(methods=["HEAD"], include_in_schema=False)

    text = {"text/plain": {"schema": {"type": "string"}}}

    @app.get(
        "/metrics", tags=tags, response_class=Response, responses=openapi.responses(content=text)
    )
    async def scrape_metrics() -> Response:
        """In Prometheus' text format."""
        return Response(metrics.exposition(), media_type=MEDIA_TYPE)
