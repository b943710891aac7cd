"""The checks that every request passes. A route is closed to strangers unless it is named here."""

import logging
import re
from collections.abc import Collection
from urllib.parse import unquote, urlencode

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolbridge.console.views.rendering import problem, wants_page
from toolbridge.errors import ToolbridgeError

from .access import Access

logger = logging.getLogger(__name__)

_OPEN = re.compile(r"/sign-in|/static/[\w.-]+")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


class Gatekeeper:
    def __init__(self, app: ASGIApp, access: Access, hosts: Collection[str], ui_origin: str | None) -> None:
        self._app = app
        self._access = access
        self._hosts = {"localhost", "127.0.0.1", "[::1]", *map(str.lower, hosts)}
        self._ui_origin = ui_origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        await (self._refusal(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        path = request.scope["path"]
        request.state.person = None
        if path == "/healthz":  # probes come by any address
            return None
        # Else a page elsewhere could point its own name at this address and count as the same origin.
        if re.sub(r":\d+$", "", request.headers.get("host", "").lower()) not in self._hosts:
            return PlainTextResponse("Unknown host. If it is yours, add it to TOOLBRIDGE_CONSOLE_HOSTS.", 400)
        if request.method not in ("GET", "HEAD") and self._is_from_another_site(request):
            return problem(request, 403, "This was sent from another site, so it was refused.")
        try:
            request.state.person = self._access.identify(request)
        except ToolbridgeError as error:
            logger.error("Nobody can sign in: %s", error)
            if not path.startswith("/static/"):
                return problem(request, 503, "The reviewers file cannot be read. The console's log says why.")
        # Tabs share one session, and a page must not act under a name other than the one that it shows.
        person, shown = request.state.person, request.headers.get("x-shown-as")
        if person and shown is not None and unquote(shown) != person.name:
            return problem(request, 412, f"This browser is now signed in as {person.name}.")
        if person and person.role == "webhook" and path != "/api/completions":
            return problem(request, 403, "A webhook's token can only complete calls.")
        if person or _OPEN.fullmatch(path):
            return None
        if request.method == "GET" and wants_page(request):
            asked = request.scope["raw_path"].decode("latin-1") + f"?{request.url.query}".rstrip("?")
            return RedirectResponse("/sign-in" + (f"?{urlencode({'to': asked})}" * (asked != "/")), 303)
        return problem(request, 401, "Sign in first.", {"WWW-Authenticate": "Bearer"})

    def _is_from_another_site(self, request: Request) -> bool:
        """Browsers name the sender in headers that no page can set. Other callers carry no one's cookies."""
        origin = request.headers.get("origin")
        if origin and origin == self._ui_origin and request.scope["path"].startswith("/codec/"):
            return False
        if site := request.headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        return origin is not None and origin.partition("://")[2] != request.headers["host"]
