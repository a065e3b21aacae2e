"""A short way to the busiest routes. FastAPI still describes them, and refuses wrong methods."""

from collections.abc import Sequence

from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send


class DirectRoute(APIRoute):
    """Has a fixed path, and an endpoint that takes the request alone and returns a response."""


class DirectMiddleware:
    """Calls such an endpoint itself: FastAPI's inner layers cost more than a refusal or a probe."""

    def __init__(self, app: ASGIApp, routes: Sequence[BaseRoute], root_path: str) -> None:
        self._app = app
        self._routes = {
            (method, root_path + route.path): route
            for route in routes
            if isinstance(route, DirectRoute)
            for method in route.methods or ()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if route := self._routes.get((scope["method"], scope["path"])):
            scope["route"] = route
            response = await route.endpoint(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)
