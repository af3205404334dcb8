"""Serves the pages on loopback. Only the corrections are written, and no part of a URL is used as a file name."""

import functools
import itertools
import os
import socket
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import parse_qs

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from shardsmith.browse import assessed, changes_page, downloads, pages, pictures, sample_page
from shardsmith.browse.access import TokenMiddleware, is_from_own_page
from shardsmith.browse.query import Page, Query, Selection, local_address
from shardsmith.browse.review import Decision, Review
from shardsmith.browse.site import Site
from shardsmith.browse.version import NotFoundError
from shardsmith.corrections.file import CorrectionsFile
from shardsmith.errors import ConfigError, ShardsmithError
from shardsmith.report.templates import asset, environment
from shardsmith.versions.findings import as_csv
from shardsmith.versions.summary import Summary

_USUAL_PORT = 8471
_MOST_SELECTED_BYTES = 8 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "script-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_PAGES = {
    "/": pages.samples,
    "/sample": sample_page.sample,
    "/classes": pages.classes,
    "/class": pages.crops,
    "/fields": pages.fields,
    "/changes": changes_page.changes,
    "/suspects": assessed.suspects,
    "/runs": assessed.runs,
}
_PICTURES = {"/tile.svg": pictures.tile, "/crop.svg": pictures.crop}
_ASSETS = {
    "/browse.css": ("text/css", "report/common.css", "browse/browse.css"),
    "/browse.js": ("text/javascript", "browse/browse.js", "browse/viewer.js", "browse/review.js"),
}


def listen(port: int | None) -> socket.socket:
    """A listening socket on loopback. The default port is fixed if it is free, so that tunnels and bookmarks last."""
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


def application(summary: Summary, token: str, corrections: CorrectionsFile | None = None) -> Starlette:
    """The app, which serves only those who have the token. Without `corrections`, it writes nothing."""
    routes = [
        *(Route(path, functools.partial(_page, function)) for path, function in _PAGES.items()),
        *(Route(path, functools.partial(_picture, function)) for path, function in _PICTURES.items()),
        *(Route(path, functools.partial(_asset, kind, files)) for path, (kind, *files) in _ASSETS.items()),
        *(Route(path, _download, methods=["GET", "POST"]) for path in ("/findings.csv", "/exclude.txt")),
        Route("/newer", _newer),
        Route("/open", _open),
        Route("/correct", _correct, methods=["POST"]),
    ]
    # Another site could point its own name at this machine, and would then be allowed to read the pages.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"], www_redirect=False)
    app = Starlette(
        routes=routes,
        middleware=[hosts, Middleware(TokenMiddleware, token)],
        exception_handlers={ShardsmithError: _failure},
    )
    app.state.site = Site(summary, Review(corrections) if corrections else None)
    return app


def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _page(function: Callable[[Site, QueryParams], Page], request: Request) -> Response:
    return _rendered(request, *function(_site(request), request.query_params))


def _failure(request: Request, error: Exception) -> Response:
    return _rendered(request, "failure", {"error": str(error)}, 404 if isinstance(error, NotFoundError) else 500)


def _rendered(request: Request, name: str, values: Mapping[str, object], status: int = 200) -> Response:
    site, here = _site(request), request.url.remove_query_params("token")
    shared = {
        "summary": site.version.summary,
        "served": site.version.summary,
        "task": site.version.schema.task,
        "review": site.review,
        "newer": site.newer(),
        "here": here.path + f"?{here.query}" * bool(here.query),
    }
    page = environment().get_template(f"browse/{name}.html").render({**shared, **values}, view=name)
    return Response(page, status, _HEADERS, "text/html", BackgroundTask(site.start_loading))


def _picture(function: Callable[[Site, QueryParams], str], request: Request) -> Response:
    return Response(function(_site(request), request.query_params), 200, _HEADERS, "image/svg+xml")


def _asset(kind: str, files: list[str], request: Request) -> Response:
    return Response(asset(*files), 200, _HEADERS, kind)


def _newer(request: Request) -> Response:
    summary = _site(request).newer() or _site(request).version.summary
    return JSONResponse({"version": summary.version, "status": summary.status}, 200, _HEADERS)


def _open(request: Request) -> Response:
    """Switches the app to another build, and redirects back to the page."""
    site = _site(request)
    if (other := site.for_version(request.query_params.get("version", ""))) is not site:
        request.app.state.site = Site(other.version.summary, site.review)
    return RedirectResponse(local_address(request.query_params.get("back", "")), 303, _HEADERS)


async def _correct(request: Request) -> Response:
    def reply(status: int, message: str, **rest: object) -> Response:
        return JSONResponse({"message": message.replace("`", ""), **rest}, status, _HEADERS)

    site = _site(request)
    if not (site.review and is_from_own_page(request)):
        return reply(403, "Only the pages of `shardsmith browse CONFIG` can save a correction.")
    try:
        decision = msgspec.json.decode(await _body(request) or b"", type=Decision)
        if decision.action == "undo":
            return reply(200, f"Undone: {await run_in_threadpool(site.review.undo, decision.line)}.")
        if decision.version != site.version.summary.version:
            return reply(409, "That was not saved, since this page is of another build. Load it again.")
        sample = await run_in_threadpool(site.sample, decision.id)
        line = await run_in_threadpool(site.review.save, decision, sample, site.version)
    except (msgspec.DecodeError, ShardsmithError) as error:
        return reply(400, str(error))
    return reply(200, f"Saved: {line.correction}.", line=line.name, text=line.correction.brief, state=line.state)


async def _body(request: Request) -> bytes | None:
    """The request's body, or None if it is too large."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MOST_SELECTED_BYTES:
            return None
    return body


async def _download(request: Request) -> Response:
    """Streams `findings.csv` or `exclude.txt`, for a filter in the URL or for a selection in a posted form."""
    if (body := await _body(request)) is None:
        return Response("The selection is too large. Use a filter.", 413, _HEADERS, "text/plain")
    site, query = _site(request), Query.of(request.query_params)
    index = await run_in_threadpool(lambda: site.index)
    if request.method == "POST":
        chosen = downloads.chosen_in(parse_qs(body.decode(errors="replace")))
        rows, findings = index.rows_of(list(chosen)), downloads.chosen_rows(site.version, index, chosen)
    else:
        rows = await run_in_threadpool(lambda: Selection(index, query).rows())
        findings = downloads.finding_rows(site.version, index, rows, query)
    is_csv = request.url.path.endswith(".csv")
    content = as_csv(findings) if is_csv else downloads.exclude_lines(site.version, index, rows)
    headers = _HEADERS | {"Content-Disposition": "attachment"}
    return StreamingResponse(_in_blocks(content), 200, headers, "text/csv" if is_csv else "text/plain")


def _in_blocks(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Joins lines into blocks, since Starlette switches threads for each item."""
    while block := b"".join(itertools.islice(lines, 200)):
        yield block
