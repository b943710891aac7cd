"""Each surface shows what `presentation` says, so a new field or ending needs no change in any of them."""

from datetime import UTC, datetime, timedelta
from typing import get_args

import pytest

from toolbridge.cli.output.lines import lines, request_lines
from toolbridge.console.views.rendering import templates
from toolbridge.presentation import requests
from toolbridge.presentation.endings import ENDINGS
from toolbridge.presentation.values import context_text
from toolbridge.records.decisions import Request
from toolbridge.records.events import AnswerEvent
from toolbridge.records.runs import Result, Stopped
from toolbridge.reviewers.accounts import Person
from toolbridge.slack import messages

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
