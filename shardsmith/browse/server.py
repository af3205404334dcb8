"""Serves the pages on loopback. Nothing here writes, and no address becomes the name of a file."""

import functools
import itertools
import os
import socket
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import parse_qs

import uvicorn
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from shardsmith.browse import assessed, downloads, pages, pictures
from shardsmith.browse.access import TokenMiddleware
from shardsmith.browse.query import Page, Query, Selection
from shardsmith.browse.site import Site
from shardsmith.browse.version import NotFoundError
from shardsmith.errors import ConfigError, ShardsmithError
from shardsmith.report.templates import asset, environment
from shardsmith.versions.findings import as_csv
from shardsmith.versions.summary import Summary

_USUAL_PORT = 8471
_MOST_SELECTED_BYTES = 8 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "script-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_PAGES = {
    "/": pages.samples,
    "/sample": pages.sample,
    "/classes": pages.classes,
    "/class": pages.crops,
    "/fields": pages.fields,
    "/changes": pages.changes,
    "/suspects": assessed.suspects,
    "/runs": assessed.runs,
}
_PICTURES = {"/tile.svg": pictures.tile, "/crop.svg": pictures.crop}
_ASSETS = {
    "/browse.css": ("text/css", "report/common.css", "browse/browse.css"),
    "/browse.js": ("text/javascript", "browse/browse.js"),
}


def listen(port: int | None) -> socket.socket:
    """By default the port is the same each time, so that a tunnel or a bookmark can be kept."""
    try:
        return socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server(("127.0.0.1", 0))
        raise ConfigError(f"--port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another.") from error


def serve(app: Starlette, listener: socket.socket) -> None:
    # An access log would hold the token.
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])


def application(summary: Summary, token: str) -> Starlette:
    """The app, which serves only those who have the token."""
    site = Site(summary)
    routes = [
        *(Route(path, functools.partial(_page, site, function)) for path, function in _PAGES.items()),
        *(Route(path, functools.partial(_picture, site, function)) for path, function in _PICTURES.items()),
        *(Route(path, functools.partial(_asset, kind, files)) for path, (kind, *files) in _ASSETS.items()),
        *(
            Route(path, functools.partial(_download, site), methods=["GET", "POST"])
            for path in ("/findings.csv", "/exclude.txt")
        ),
    ]
    # Another site could point its own name at this machine, and would then be allowed to read the pages.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"], www_redirect=False)
    return Starlette(
        routes=routes,
        middleware=[hosts, Middleware(TokenMiddleware, token)],
        exception_handlers={ShardsmithError: functools.partial(_failure, site)},
    )


def _page(site: Site, function: Callable[[Site, Mapping[str, str]], Page], request: Request) -> Response:
    return _rendered(site, *function(site, request.query_params))


def _failure(site: Site, request: Request, error: Exception) -> Response:
    return _rendered(site, "failure", {"error": str(error)}, 404 if isinstance(error, NotFoundError) else 500)


def _rendered(site: Site, name: str, values: Mapping[str, object], status: int = 200) -> Response:
    template = environment().get_template(f"browse/{name}.html")
    page = template.render(values, summary=site.version.summary, task=site.version.schema.task, view=name)
    return Response(page, status, _HEADERS, "text/html", BackgroundTask(site.start_loading))


def _picture(site: Site, function: Callable[[Site, Mapping[str, str]], str], request: Request) -> Response:
    return Response(function(site, request.query_params), 200, _HEADERS, "image/svg+xml")


def _asset(kind: str, files: list[str], request: Request) -> Response:
    return Response(asset(*files), 200, _HEADERS, kind)


async def _download(site: Site, request: Request) -> Response:
    """A filter is in the address, and a selection is in the body of a form."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MOST_SELECTED_BYTES:
            return Response("The selection is too large. Use a filter.", 413, _HEADERS, "text/plain")
    query = Query.of(request.query_params) if request.method == "GET" else None
    index = await run_in_threadpool(lambda: site.index)
    if query:
        rows = await run_in_threadpool(lambda: Selection(index, query).rows())
    else:
        rows = index.rows_of(parse_qs(body.decode(errors="replace")).get("id", []))
    is_csv = request.url.path.endswith(".csv")
    content = (
        as_csv(downloads.finding_rows(site.version, index, rows, query)) if is_csv else downloads.id_lines(index, rows)
    )
    headers = _HEADERS | {"Content-Disposition": "attachment"}
    return StreamingResponse(_in_blocks(content), 200, headers, "text/csv" if is_csv else "text/plain")


def _in_blocks(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Joins lines into blocks, since Starlette switches threads for each item."""
    while block := b"".join(itertools.islice(lines, 200)):
        yield block
