"""Trading a token for a session, and ending one."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from toolbridge.console.site import Here
from toolbridge.console.views.rendering import page

router = APIRouter(include_in_schema=False)

_OWN_PAGE = re.compile(r"/(?!/)[!-\[\]-~]*")  # browsers read `//` and `/\` as the start of another site


@router.get("/sign-in")
async def sign_in_page(site: Here, request: Request, token: str = "", to: str = "/") -> Response:
    """Only the token that ends with this process may come in a link, since browsers keep links."""
    if site.access.is_dev_token(token):
        return await sign_in(site, request, token, to)
    fault = "This link no longer works. `toolbridge dev` prints a new one each time it starts."
    return page(request, "sign_in.html", 401 if token else 200, to=to, fault=fault if token else None)


@router.post("/sign-in")
async def sign_in(
    site: Here, request: Request, token: Annotated[str, Form()] = "", to: Annotated[str, Form()] = "/"
) -> Response:
    onward = RedirectResponse(to if _OWN_PAGE.fullmatch(to) else "/", 303)
    if site.access.sign_in(request, onward, token):
        return onward
    return page(
        request, "sign_in.html", 401, to=to, fault="That token is not known. It may have been revoked."
    )


@router.post("/sign-out")
async def sign_out(site: Here, request: Request) -> Response:
    onward = RedirectResponse("/sign-in", 303)
    site.access.sign_out(request, onward)
    return onward
