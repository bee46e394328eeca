"""Keeping other sites out of a server that has no password."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_OWN_HOSTS = ("127.0.0.1", "localhost")  # at any port, since one may be forwarded
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Refuses a foreign `Host`, as in DNS rebinding, and any request that another site's page makes."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        refusal = PlainTextResponse("Talisman answers only its own page, at 127.0.0.1.", 403)
        is_allowed = scope["type"] != "http" or _is_own(scope)
        await (self._app if is_allowed else refusal)(scope, receive, send_with_headers)


def _is_own(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    name, _, port = host.lower().partition(":")
    if name not in _OWN_HOSTS or not (port.isdecimal() or not port):
        return False
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return False
    # A link from elsewhere may open the page itself, which does nothing by being opened.
    is_link = (scope["method"], scope["path"], headers.get("sec-fetch-dest")) == ("GET", "/", "document")
    return is_link or headers.get("sec-fetch-site", "none") in ("same-origin", "none")
