"""Access control, which keeps out the machine's other accounts. They can connect to loopback too."""

import hmac
import html
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_REFUSAL = "Open the whole address that `shardsmith browse` printed. It has a token, which is new at each start.\n"


class TokenMiddleware:
    """Lets a request through only if it has the token in its URL or in a cookie. A token in the URL sets the cookie."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        # All ports of a host share their cookies. This is the port that the browser sees, which a tunnel may change.
        cookie = f"shardsmith-{request.url.port or 80}"

        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                value = f"{cookie}={self._token}; Path=/; HttpOnly; SameSite=Lax"
                MutableHeaders(scope=message).append("Set-Cookie", value)
            await send(message)

        if self._is_token(request.query_params.get("token", "")):
            await self._app(scope, receive, send_with_cookie)
        elif self._is_token(request.cookies.get(cookie, "")):
            await self._app(scope, receive, send)
        else:
            await PlainTextResponse(_REFUSAL, 403)(scope, receive, send)

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(), self._token.encode())


def is_from_own_page(request: HTTPConnection) -> bool:
    """Whether a request is JSON from this app's own origin, as a guard against cross-site request forgery.

    A browser sends the cookie from any port of this host, but lets no other origin send JSON without permission.
    """
    is_json = request.headers.get("content-type", "").partition(";")[0] == "application/json"
    own = f"{request.url.scheme}://{request.url.netloc}"
    is_own = (
        request.headers.get("origin", own) == own
        and request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    )
    return is_json and is_own


@contextmanager
def redirect_file(address: str) -> Iterator[str]:
    """Yields the URL of a private file that redirects to `address`.

    This keeps the token off the browser's command line, which every account can read.
    """
    with tempfile.TemporaryDirectory(prefix="shardsmith-") as folder:
        page = Path(folder, "browse.html")
        page.write_text(
            f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(address)}">'
            f'<title>Shardsmith</title><a href="{html.escape(address)}">Go to the samples</a>\n'
        )
        yield page.as_uri()
