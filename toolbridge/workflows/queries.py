"""What a run answers when it is asked. A query changes nothing, so a change here needs no patch."""

from temporalio import workflow

from toolbridge.records.decisions import OpenRequests, Verdict
from toolbridge.records.events import EventPage
from toolbridge.records.messages import Cursor, TranscriptPage
from toolbridge.records.runs import Progress, Receipt, Result

from .journal import Journal
from .loop import Loop


class Queries:
    _journal: Journal
    _loop: Loop
    _previous_run_id: str | None

    @workflow.query
    def progress(self) -> Progress:
        state = self._journal.state
        so_far = state.exchange.result if state.exchange else Result()
        return Progress(steps=state.step, spend=state.spend.total, asked_at=state.asked_at, record=so_far)

    @workflow.query
    def requests(self) -> OpenRequests:
        return OpenRequests(requests=self._loop.calls.requests)

    @workflow.query
    def events(self, start: int) -> EventPage:
        events, more = self._journal.page(start)
        return EventPage(
            first=self._journal.first_event, previous_run_id=self._previous_run_id, events=events, more=more
        )

    @workflow.query
    def transcript(self, after: Cursor) -> TranscriptPage:
        return self._loop.transcript.page(after)

    @workflow.query
    def verdict(self, decision_id: str) -> Verdict | None:
        return self._journal.state.verdicts.get(decision_id)

    @workflow.query
    def receipt(self, message_id: str) -> Receipt | None:
        return self._journal.state.receipts.get(message_id)
