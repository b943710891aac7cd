"""Temporal's remote codec protocol, with which its UI and CLI read encrypted runs."""

from fastapi import APIRouter, HTTPException, Request, Response
from google.protobuf import json_format
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send
from temporalio.api.common.v1 import Payload, Payloads

from toolbridge.console.auth.access import Reviewer
from toolbridge.console.site import Here
from toolbridge.records.base import Unreadable, read
from toolbridge.records.decisions import Decision
from toolbridge.records.people import person
from toolbridge.reviewers.accounts import Person

router = APIRouter(prefix="/codec", include_in_schema=False)


class CodecCors(CORSMiddleware):
    """Lets the Temporal UI call the codec, and nothing else."""

    def __init__(self, app: ASGIApp, ui_origin: str) -> None:
        headers = ["Authorization", "Authorization-Extras", "X-Namespace"]
        super().__init__(app, [ui_origin], ["POST"], headers, allow_credentials=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handle = super().__call__ if scope["path"].startswith("/codec/") else self.app
        await handle(scope, receive, send)


@router.post("/decode")
async def decode(site: Here, request: Request) -> Response:
    payloads, codec = await _received(request), site.client.temporal.data_converter.payload_codec
    return _reply(await codec.decode(payloads) if codec else payloads)


@router.post("/encode")
async def encode(site: Here, who: Reviewer, request: Request) -> Response:
    payloads, codec = await _received(request), site.client.temporal.data_converter.payload_codec
    for payload in payloads:
        _require_own(payload, who)
    return _reply(await codec.encode(payloads) if codec else payloads)


def _require_own(payload: Payload, who: Person) -> None:
    """The console's key must not vouch for a run's inner state, nor for a false name or group."""
    if payload.metadata.get("encoding") != b"json/plain":
        raise HTTPException(403, "Only JSON can be encoded.")
    try:
        decision = read(Decision, payload.data)
    except Unreadable:
        return
    if person(decision.by) != person(who.name):
        raise HTTPException(403, f"You are signed in as {who.name}, so `by` must say that.")
    if claimed := [group for group in decision.groups or () if group not in who.groups]:
        raise HTTPException(403, f"{who.name} is not in {claimed[0]}, so `groups` must not say that.")


async def _received(request: Request) -> list[Payload]:
    if request.state.person.reach.named:
        raise HTTPException(
            403, "A payload does not say whose it is, so a tenant's people cannot use the codec."
        )
    try:
        return list(json_format.Parse(await request.body(), Payloads()).payloads)
    except (json_format.ParseError, UnicodeDecodeError):
        raise HTTPException(400, 'Send {"payloads": [...]}, as Temporal does.') from None


def _reply(payloads: list[Payload]) -> Response:
    return Response(json_format.MessageToJson(Payloads(payloads=payloads)), media_type="application/json")
