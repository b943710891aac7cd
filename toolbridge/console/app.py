"""The routes, put together behind the checks of `auth`."""

from collections.abc import Collection
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules
from urllib.parse import urlsplit

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from toolbridge.errors import (
    DecisionRefused,
    NoSuchRun,
    ToolbridgeError,
    Unreachable,
    UnreadableRecords,
    UnreadableRun,
)
from toolbridge.records import limits

from . import routes
from .auth.middleware import Gatekeeper
from .routes import codec, quotas
from .site import Site
from .views.rendering import problem

ROUTERS = [import_module(f"{routes.__name__}.{each.name}").router for each in iter_modules(routes.__path__)]
_STATUSES = {
    NoSuchRun: 404,
    DecisionRefused: 409,
    Unreachable: 503,
    UnreadableRun: 503,
    UnreadableRecords: 503,
}
_BODY_BYTES = 8_000_000  # Temporal's largest message, in base64, with room to spare
_UPLOAD_BYTES = limits.UPLOAD_BYTES * 14 // 10  # in base64


class _BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._usual = RequestBodyLimitMiddleware(app, _BODY_BYTES)
        self._with_files = RequestBodyLimitMiddleware(app, _UPLOAD_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        takes_files = scope["path"] in ("/api/messages", "/api/replies", "/api/runs", "/start")
        request, answer = Request(scope), self._with_files if takes_files else self._usual
        if int(request.headers.get("content-length", 0)) > (_UPLOAD_BYTES if takes_files else _BODY_BYTES):
            most = limits.UPLOAD_BYTES if takes_files else _BODY_BYTES
            why = f"This is too large: the limit is {most // 10**6} MB at once. Nothing was sent."
            return await problem(request, 413, why)(scope, receive, send)
        return await answer(scope, receive, send)


def build_app(site: Site, hosts: Collection[str]) -> FastAPI:
    app = FastAPI(
        title="toolbridge",
        version=version("toolbridge"),
        openapi_url="/api/openapi.json",
        docs_url=None,  # these two load their scripts from a CDN
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        dependencies=[Depends(quotas.note_pauses)],
    )
    app.state.site = site
    for router in ROUTERS:
        app.include_router(router)
    app.add_api_route("/healthz", _healthy, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))

    app.exception_handler(ToolbridgeError)(_mendable)
    app.exception_handler(HTTPException)(_refused)
    app.exception_handler(RequestValidationError)(_malformed)
    app.exception_handler(Exception)(_unexpected)

    ui = urlsplit((site.client.settings.ui_url or "").lower())
    ui_origin = f"{ui.scheme}://{ui.netloc}" if ui.netloc else None
    # The last to be added is the first to see a request.
    app.add_middleware(_BodyLimit)
    app.add_middleware(Gatekeeper, site.access, hosts, ui_origin)
    if ui_origin:
        app.add_middleware(codec.CodecCors, ui_origin)
    return app


async def _healthy() -> Response:
    return Response()


async def _mendable(request: Request, error: ToolbridgeError) -> Response:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
    return problem(request, status, str(error))


async def _refused(request: Request, error: HTTPException) -> Response:
    return problem(request, error.status_code, error.detail, error.headers)


async def _malformed(request: Request, error: RequestValidationError) -> Response:
    faults = [f"{_named(fault['loc'])}: {fault['msg']}" for fault in error.errors()[:5]]
    return problem(request, 422, "; ".join(faults))


def _named(place: tuple[str | int, ...]) -> str | int:
    """After the name of a query's parameter come the members of its union."""
    return place[1] if place[0] == "query" else place[-1]


async def _unexpected(request: Request, error: Exception) -> Response:
    return problem(request, 500, "The console failed, and its log says why. Check whether this took effect.")
