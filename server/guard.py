"""Who may use the server: holders of a key or, where there is none, anyone but another site's page.

A browser sends a form to any address without asking first, and a site can point its own name at
127.0.0.1 to read the replies too. With keys, such a page has nothing to send.
"""

import ipaddress
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from .keys import Keys
from .problems import Problem
from .settings import Settings

PROBES = ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
_PAGES = ("/", "/docs", "/openapi.json", "/favicon.ico")


def is_open(path: str) -> bool:
    """Whatever is not listed here needs a key, so a new route is guarded from the start."""
    return path in PROBES or path in _PAGES or path.startswith("/static/")


class GuardMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, keys: Keys) -> None:
        self._app, self._keys, self._root = app, keys, settings.root_path
        self._origins = settings.cors_origins
        self._names = {_name_in(host) for host in (settings.host, *settings.allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if root := self._root:  # A proxy may pass the prefix on, or take it off.
            path = (path[len(root) :] or "/") if f"{path}/".startswith(f"{root}/") else path
            scope["path"], scope["root_path"] = root + path, root
        headers = Headers(scope=scope)
        if self._keys:
            if not is_open(path):
                scope["trace"].caller = self._check_key(headers)
        elif path not in PROBES:
            self._check_host(headers)
            if not is_open(path):
                self._check_origin(headers, scope["method"])
        await self._app(scope, receive, send)

    def _check_key(self, headers: Headers) -> str:
        given = headers.get("authorization")
        if caller := self._keys.caller(given or ""):
            return caller
        fault = "the API key is not known here" if given else "this server needs an API key"
        raise Problem("unauthorized", f"{fault}; send the header `Authorization: Bearer KEY`")

    def _check_host(self, headers: Headers) -> None:
        name = _name_in(headers.get("host", "localhost"))
        if not (_cannot_be_rebound(name) or name in self._names or "*" in self._names):
            raise Problem(
                "forbidden",
                f"a server without API keys does not answer to the name {name[:80]!r}; "
                "use its address, or start it with that name in --allowed-hosts",
            )

    def _check_origin(self, headers: Headers, method: str) -> None:
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        if origin is not None and (origin in self._origins or "*" in self._origins):
            return
        if site is not None:  # Browsers send it to loopback and over TLS, and no page can set it.
            follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
            own = site in ("same-origin", "none") or follows_link
        else:
            own = origin is None or origin.partition("://")[2] == headers.get("host")
        if not own:
            raise Problem(
                "forbidden",
                "a page of another origin cannot use a server without API keys; "
                "start the server with the page's origin in --cors-origins",
            )


def _name_in(host: str) -> str:
    """A host without its port."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower().removesuffix(".")


@lru_cache(16)
def _cannot_be_rebound(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
    return True
