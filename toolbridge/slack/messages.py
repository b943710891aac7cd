"""A request as a Slack message. Outside text goes only in `plain_text`, escaped, so it can mention nobody."""

import html
import json
from bisect import bisect_left
from itertools import accumulate
from typing import Any
from urllib.parse import quote

from toolbridge.presentation.decisions import if_approved
from toolbridge.presentation.requests import KINDS, about_call, about_deciding
from toolbridge.records.base import Record
from toolbridge.records.decisions import Request
from toolbridge.records.signatures import shown_as
from toolbridge.records.text import visible

Block = dict[str, Any]
_SECTION_CHARS = 3000
_DIALOG_CHARS = 300
_READ = "Read the conversation, or edit, in the console"
_NOTIFICATION_CHARS = 1000  # `chat.update` takes 4,000 bytes of `text`, and a character can be four
_ABOUT_CHARS = 9000  # Slack refuses a message whose blocks have about 13,000 in all


class Button(Record):
    """The value of Approve and of Deny."""

    workflow_id: str
    request_id: str
    shown: str


class Message(Record):
    text: str
    """For notifications."""
    about: list[Block]
    status: list[Block]

    def ended(self, how: str) -> "Message":
        return self.model_copy(update={"status": [_section(how)]})

    def as_arguments(self) -> dict[str, Any]:
        text = escaped(html.unescape(self.text), _NOTIFICATION_CHARS)
        return {"text": text, "blocks": self.about + self.status, "mrkdwn": False, "parse": "none"}


def escaped(text: str, limit: int = _SECTION_CHARS) -> str:
    """Cut between characters, and never inside an escape."""
    pieces = [_escape(char) for char in text[: limit + 1]]
    sizes = list(accumulate(map(len, pieces), initial=0))
    return "".join(pieces if sizes[-1] <= limit else [*pieces[: bisect_left(sizes, limit) - 1], "…"])


def message_for(request: Request, console_url: str, *, paused: bool = False) -> Message:
    if request.kind == "handoff":
        return _notice_of_chat(request, console_url)
    parts = [
        f"{KINDS[request.kind].question} {request.preview}",
        f"{request.tool} {json.dumps(request.args, ensure_ascii=False)}",
        *(detail.text for detail in about_call(request) if detail.field != "files"),
    ]
    standing = " ".join(detail.text for detail in about_deciding(request)) or "The run waits."
    fits = sum(len(escaped(part)) for part in parts) <= _ABOUT_CHARS
    room = _SECTION_CHARS if fits else min(_ABOUT_CHARS // len(parts), _SECTION_CHARS)
    elsewhere = _why_elsewhere(request, parts, room)
    return Message(
        text=escaped(parts[0]),
        about=[
            *(_section(part, room) for part in parts),
            _link(request, f"{console_url.rstrip('/')}/runs/", _READ),
        ],
        status=[_section(standing), _section(elsewhere) if elsewhere else _buttons(request, paused=paused)],
    )


def _notice_of_chat(request: Request, console_url: str) -> Message:
    """It has no button: whoever takes a chat must be where they can answer it."""
    parts = [f"{KINDS[request.kind].question} {request.preview}", *(d.text for d in about_call(request))]
    link = _link(request, f"{console_url.rstrip('/')}/support/", "Take it in the console")
    standing = " ".join(detail.text for detail in about_deciding(request))
    return Message(text=escaped(parts[0]), about=[*map(_section, parts), link], status=[_section(standing)])


def _why_elsewhere(request: Request, parts: list[str], room: int) -> str | None:
    """Nobody approves what they have not seen."""
    if request.doubt:
        return "Find out whether it has happened, and decide it in the console."
    if any(len(_escape(part[: room + 1])) > room for part in parts):
        return "It is too long to show whole here. Decide it in the console."
    return "It comes with files, which only the console shows. Decide it there." if request.files else None


def _link(request: Request, page: str, words: str) -> Block:
    url = f"{page}?id={quote(request.workflow_id, safe='')}"
    link = {
        "type": "mrkdwn",
        "text": f"<{url}|{words}>",
        "verbatim": True,
    }
    return {"type": "context", "elements": [link]}


def _buttons(request: Request, *, paused: bool) -> Block:
    shown = shown_as(request, request.context)
    value = Button(workflow_id=request.workflow_id, request_id=request.id, shown=shown).to_json().decode()
    approved = if_approved(len(request.votes), request.quorum, paused=paused)
    then = {"approve": approved, "deny": "It will not run."}

    def button(action: str, style: str) -> Block:
        name, room = action.capitalize(), _DIALOG_CHARS - len(then[action]) - 1
        asked = f"{escaped(request.preview, room)}\n{then[action]}"
        confirm = {"title": f"{name} this?", "text": asked, "confirm": name, "deny": "Back"}
        return {
            "type": "button",
            "action_id": action,
            "text": _plain(name),
            "value": value,
            "style": style,
            "confirm": {part: _plain(words) for part, words in confirm.items()},
        }

    return {"type": "actions", "elements": [button("approve", "primary"), button("deny", "danger")]}


def _section(text: str, limit: int = _SECTION_CHARS) -> Block:
    return {"type": "section", "text": _plain(escaped(text, limit))}


def _plain(text: str) -> Block:
    return {"type": "plain_text", "text": text, "emoji": False}


def _escape(text: str) -> str:
    return html.escape(visible(text), quote=False)
