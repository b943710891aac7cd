"""Each surface shows what `presentation` says, so a new field or ending needs no change in any of them."""

import re
from datetime import UTC, datetime, timedelta
from typing import get_args

import pytest

from toolbridge.cli.output.lines import lines, request_lines
from toolbridge.console.views.rendering import templates
from toolbridge.presentation import requests
from toolbridge.presentation.decisions import decided_labels, forecast
from toolbridge.presentation.endings import ENDINGS
from toolbridge.presentation.values import context_text
from toolbridge.records.calls import Call, KeyHeld
from toolbridge.records.decisions import Decision, Request, Superseded, Verdict
from toolbridge.records.events import AnswerEvent
from toolbridge.records.pauses import Pause
from toolbridge.records.runs import ChatMessage, Result, Stopped
from toolbridge.records.status import Backlog, Status
from toolbridge.reviewers.accounts import Person
from toolbridge.slack import messages
from toolbridge.workflows.run import visibility

NOW = datetime.now(UTC)
REQUEST = Request(
    id="r-1",
    workflow_id="ticket-1",
    call_id="1-0",
    kind="approval",
    agent="desk",
    tool="refund",
    args={"cents": 5},
    preview="Refund 5 cents.",
    prompt="Please.",
    opened_at=NOW,
    expires_at=NOW + timedelta(days=1),
)


@pytest.mark.parametrize("warning", ["", "warn"])
def test_a_new_detail_of_a_request_reaches_every_surface_as_text(monkeypatch, warning):
    def about_call(request):
        yield requests.Detail("risk", "Risk is <b>high</b>", warning)

    monkeypatch.setattr(requests, "about_call", about_call)
    monkeypatch.setattr(messages, "about_call", about_call)
    card = templates.get_template("request.html").module.card(
        REQUEST, None, Person(name="a", role="reviewer")
    )
    escaped = "Risk is &lt;b&gt;high&lt;/b&gt;"

    assert "Risk is <b>high</b>" in [text for _, _, text in request_lines(REQUEST)]
    assert escaped in str(messages.message_for(REQUEST, "http://127.0.0.1").about)
    assert card.count(escaped) == (4 if warning else 1), "a warning is repeated in each of the three dialogs"


@pytest.mark.parametrize("stopped", get_args(Stopped))
def test_every_ending_has_words_on_a_page_and_in_a_terminal(stopped):
    event = AnswerEvent(kind="answer", at=NOW, result=Result(stopped=stopped))
    title = ENDINGS[stopped].title

    assert title in templates.get_template("event.html").render(event=event, tool="", run_id="ticket-1")
    assert [text for _, _, text in lines(event, width=80)] == ([] if stopped == "done" else [f"{title}."])


def test_a_value_in_the_context_cannot_pass_for_a_second_pair():
    assert context_text({"customer": "c-1", "tier": 2}) == "customer=c-1 tier=2"
    assert context_text({"note": "hi verified=yes"}) == 'note="hi verified=yes"'


def run_with(deadline=None, **backlog):
    known = {
        "id": "ticket-1",
        "agent": "desk",
        "title": "",
        "chat": True,
        "state": "waiting",
        "started_at": NOW,
    }
    return Status(**known, deadline=deadline, backlog=Backlog(**backlog))


@pytest.mark.parametrize(
    ("changed", "run", "why"),
    [
        ({"votes": ["Lead-1"], "quorum": 2}, None, "has voted"),
        ({}, run_with(decisions=[Decision(request_id="r-1", action="approve", by="lead-1")]), "has voted"),
        ({"expires_at": NOW - timedelta(seconds=1)}, None, "expired"),
        ({}, run_with(messages=[ChatMessage(id="m", text="Stop", interrupt=True)]), "interrupted"),
        ({}, run_with(cancelled_by="lead-2"), "cancelled"),
        ({}, run_with(deadline=NOW), "deadline"),
    ],
)
def test_no_dialog_promises_an_approval_that_the_run_would_refuse(changed, run, why):
    request = REQUEST.model_copy(update=changed)
    card = templates.get_template("request.html").module.card(
        request, run, Person(name="lead-1", role="reviewer")
    )
    then = forecast(request, run, "approve", "lead-1", NOW)

    assert (then.refused, why in then.text) == (True, True)
    assert ("data-refused" in card, "runs at once" in card) == (True, False)
    assert "runs at once" in forecast(REQUEST, run_with(), "approve", "lead-1", NOW).text
    pause = Pause(tool=REQUEST.tool, by="lead-2", reason="Trouble.", at=NOW)
    assert "It is paused" in forecast(REQUEST, run_with(), "approve", "lead-1", NOW, [pause]).text


def test_a_request_that_is_asked_again_shows_old_and_new_on_every_surface():
    was = Superseded(preview="Refund 1 cent.", args=REQUEST.args, approved_by=["lead-2"])
    request = REQUEST.model_copy(update={"superseded": was})
    card = templates.get_template("request.html").module.card(request, None, Person(name="a", role="viewer"))
    slack = messages.message_for(request, "http://127.0.0.1").about
    for shown in (card, request_lines(request), slack, visibility._instructions(request)):
        assert re.search("changed after lead-2 approved it.*Refund 1 cent.*Refund 5 cents", str(shown), re.S)


def test_a_label_names_the_editor_and_the_key_and_no_vote_that_was_cleared():
    def vote(by, **edit):
        decision = Decision(request_id="r-1", action="approve", by=by, **edit)
        return Verdict(status="counted", message="", at=NOW, decision=decision)

    made = Call(id="1-1", tool="pay", arguments={}, step=1, asked_by="m", started_at=NOW, outcome="error")
    made.decisions, made.approved_by = [vote("a"), vote("b", args={"cents": 2}), vote("c")], ["b", "c"]
    made.key_held = KeyHeld(key="k", by="ticket-0")
    assert list(decided_labels(made)) == ["b edited pay", "b and c approved pay", "its key refused pay"]
