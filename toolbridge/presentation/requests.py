"""What a person is told about a request before they decide it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from toolbridge.records.callbacks import Wait
from toolbridge.records.decisions import Request
from toolbridge.records.text import compact_json
from toolbridge.records.untrusted import Source

from .quotas import excess_text
from .values import Tone, context_text, file_text, utc

_AFTER_UNTRUSTED = (
    "You are asked because the model had read text that outsiders wrote. Check that the user wants this."
)


class KindWords(NamedTuple):
    label: str
    """For a terminal's margin."""
    name: str
    question: str
    asked: str
    """In a record of what happened."""
    tone: Tone


KINDS: dict[str, KindWords] = {
    "approval": KindWords("approve?", "Approval", "Approve?", "Asked for approval", "info"),
    "in_doubt": KindWords(
        "in doubt", "In doubt", "In doubt: did this happen?", "Asked whether it happened", "bad"
    ),
    "handoff": KindWords("takeover", "Chat", "A chat needs a person:", "Asked for a person", "warn"),
}
KEY_STATES: dict[str, str] = {
    "free": "Nothing is held under exactly this tool and key, so such a call would get its own turn.",
    "claimed": "A call has it, and has attempted nothing.",
    "attempted": "It was attempted, and no outcome is known.",
    "done": "It happened, and will not happen again while this is kept.",
}


class Detail(NamedTuple):
    """One field of a request, in words."""

    field: str
    text: str
    warning: Tone = ""
    """Set if nobody should decide without reading it. The console then repeats it in each dialog."""


def details(request: Request, *, without: Collection[str] = ()) -> list[Detail]:
    """All but the preview and the arguments. `without` names fields that the caller shows in its own way."""
    return [
        detail for detail in (*about_call(request), *about_deciding(request)) if detail.field not in without
    ]


def about_call(request: Request) -> Iterator[Detail]:
    """What stays true once the request is settled. Warnings come first, as a long text is cut at its end."""
    if request.doubt and request.kind == "in_doubt":
        yield Detail("doubt", request.doubt, "warn")
    elif request.doubt:
        yield Detail("doubt", f"This may have run before. {request.doubt}", "bad")
    if request.may_land_until:
        landing = f"The lost attempt may still land until {utc(request.may_land_until, seconds=True)}."
        yield Detail("may_land_until", f'{landing} "It did not happen" runs nothing before then.', "warn")
    if was := request.superseded:
        before, now = was.preview, request.preview
        if was.args != request.args:
            before, now = f"{before} {compact_json(was.args)}", f"{now} {compact_json(request.args)}"
        yield Detail("superseded", f"{superseded_heading(request)}\nThen: {before}\nNow:  {now}", "bad")
    if request.over:
        yield Detail("over", excess_text(request.over), "bad")
    if request.untrusted is not None:
        yield Detail("untrusted", _AFTER_UNTRUSTED, "warn")
    if request.copied:
        yield Detail("copied", _copied_text(request), "bad")
    for source in request.untrusted or ():
        yield Detail("source", _source_text(source, request))
    if edit := request.edit:
        yield Detail("edit", f"{edit.by} edited it from {compact_json(edit.before)}", "info")
    origin = f"From {request.agent}, in the run {request.workflow_id}"
    yield Detail("parent", f"{origin}, for {request.parent}") if request.parent else Detail("agent", origin)
    if request.context:
        yield Detail("context", f"Context: {context_text(request.context)}")
    for file in request.files or ():
        yield Detail("files", f"File{', from an earlier message' if file.earlier else ''}: {file_text(file)}")


def superseded_heading(request: Request) -> str:
    assert request.superseded is not None
    was = request.superseded
    same = (was.preview, was.args) == (request.preview, request.args)
    what = "The tool's parameters" if same else "It"
    return f"Asked again. {what} changed after {' and '.join(was.approved_by)} approved it."


def about_deciding(request: Request) -> Iterator[Detail]:
    """Who may decide and until when, which matters only while the request is open."""
    if request.escalations:
        yield Detail("escalations", "Escalated.")
    if request.groups:
        yield Detail("groups", f"For {any_of(request.groups)}.")
    if request.excluded:
        yield Detail("excluded", f"Not for {request.excluded}, who started the run.")
    if request.quorum > 1:
        yield Detail("votes", f"{votes_text(request)}.")
    if request.expires_at:
        yield Detail("expires_at", f"Expires {utc(request.expires_at)}.")


def votes_text(request: Request) -> str:
    voters = ", ".join(request.votes)
    if request.quorum == 1:
        return "Needs one approval" if request.kind == "approval" else ""
    if request.kind == "in_doubt":
        return f"Running it again takes {request.quorum} people" + (voters and f"; so far: {voters}")
    return f"{len(request.votes)} of {request.quorum} approvals" + (voters and f": {voters}")


def any_of(groups: list[str]) -> str:
    return " or ".join(groups)


def wait_text(wait: Wait) -> str:
    if wait.paused:
        return f"{wait.note} (since {utc(wait.until)})"
    return f"{wait.note} (until {utc(wait.until)})"


def _copied_text(request: Request) -> str:
    copied = (request.copied or {}).items()
    listed = "; ".join(f"{name}: {', '.join(map(compact_json, values))}" for name, values in copied)
    return f"In that text, and in none of the user's messages: {listed}"


def _source_text(source: Source, request: Request) -> str:
    """The passage is JSON, so that none of it can pass for a line of ours."""
    where = "" if source.workflow_id == request.workflow_id else f", in the run {source.workflow_id}"
    return f"Untrusted, from {source.title}{where}" + (
        f": {compact_json(source.text)}" if source.text else ""
    )
