"""Serves the pages and their files. Names go through a table, never into a path."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path

import fastapi_offline
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

_OURS = Path(__file__).parent / "static"
_SWAGGER = Path(fastapi_offline.__file__).parent / "static"
_EXAMPLES = Path(__file__).parents[2] / "examples"  # in a checkout and in the package alike

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# The browser then refuses to take any string as markup. Swagger UI could not run so.
_VIEWER_POLICY = f"{_POLICY}; require-trusted-types-for 'script'"


def add_pages(app: FastAPI) -> None:
    files = [
        *(path for path in _OURS.iterdir() if path.suffix in (".css", ".js", ".svg")),
        *(path for path in _EXAMPLES.glob("*") if path.suffix in (".obj", ".ply", ".laz")),
        *(_SWAGGER / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")),
    ]
    by_name = {path.name: path for path in files}

    def page(name: str, policy: str) -> Callable[[Request], Awaitable[Response]]:
        async def get_page(request: Request) -> Response:
            return _reply(request, _OURS / name, policy)

        return get_page

    async def get_file(request: Request) -> Response:
        if not (path := by_name.get(request.path_params["name"])):
            raise HTTPException(404)
        return _reply(request, path, _POLICY)

    endpoints = {
        "/": page("viewer.html", _VIEWER_POLICY),
        "/docs": page("docs.html", _POLICY),
        "/static/{name}": get_file,
    }
    for route, endpoint in endpoints.items():
        app.add_api_route(route, endpoint, methods=["GET", "HEAD"], include_in_schema=False)


@cache
def _content(path: Path) -> tuple[bytes, str]:
    content = path.read_bytes()
    return content, f'"{hashlib.sha256(content).hexdigest()[:32]}"'


def _reply(request: Request, path: Path, policy: str) -> Response:
    content, tag = _content(path)
    # Asked for again each time, so that an upgrade never leaves old scripts with a new API.
    headers = {"ETag": tag, "Cache-Control": "no-cache", "Content-Security-Policy": policy}
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(
        content, 200, headers, _MEDIA_TYPES.get(path.suffix, "application/octet-stream")
    )
