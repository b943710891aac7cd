"""What a run answers when it is asked. A query changes nothing, so a change here breaks no replay."""

from collections.abc import Iterator
from itertools import islice

from temporalio import workflow

from toolbridge.records.audit import AuditRecord
from toolbridge.records.calls import Finding
from toolbridge.records.children import HaltCheck, SubagentResult
from toolbridge.records.decisions import Decision, Verdict, Verdicts
from toolbridge.records.events import EventPage
from toolbridge.records.handoffs import StaffAct
from toolbridge.records.keys import KeyOwner
from toolbridge.records.long_texts import LongText
from toolbridge.records.messages import Cursor, Message, TranscriptPage, latest_prompt
from toolbridge.records.quotas import Holder, Standing
from toolbridge.records.runs import OpenRequests, Receipt, Result
from toolbridge.records.signatures import Subject
from toolbridge.records.status import Progress, RecentMessage
from toolbridge.records.tasks import EditTask, LateReport
from toolbridge.records.text import excerpt, public
from toolbridge.records.turns import ModelRequest
from toolbridge.records.undo import UndoTarget
from toolbridge.workflows.calls import attempts, recording, subagents

from . import screening
from .journal import Journal
from .loop import Loop

_RECENT_MESSAGES, _RECENT_CHARS = 6, 10_000  # so that the answer fits a payload


class Queries:
    _journal: Journal
    _loop: Loop

    @workflow.query
    def progress(self) -> Progress:
        state, exchange = self._journal.state, self._journal.state.exchange
        queued = state.queue if state.idle_timeout else []
        return Progress(
            steps=state.step,
            spend=subagents.spent_so_far(self._journal, self._loop.calls.states),
            own_spend=state.spend.own,
            subagents=subagents.last_reported(self._loop.calls.states),
            asked_at=exchange.earlier[0].first_event if exchange and exchange.earlier else state.asked_at,
            record=exchange.result if exchange else Result(),
            context=public(state.context),
            events=(self._journal.first_event, state.events),
            conversation=list(islice(_latest_first(state.messages), _RECENT_MESSAGES))[::-1],
            queued=[screening.as_shown(state, say) for say in queued],
            unguarded=screening.is_unguarded(state),
            closing=state.closing,
            open_sagas=[call.record.id for call in state.calls if call.saga and not call.record.outcome],
            deadline=exchange.deadline if exchange else None,
        )

    @workflow.query
    def requests(self) -> OpenRequests:
        return self._loop.calls.awaited_in_tree()

    @workflow.query
    def result_for_parent(self) -> SubagentResult:
        return subagents.result_for_parent(self._journal, self._loop.calls.states)

    @workflow.query
    def halt(self, child: str) -> HaltCheck:
        """For that sub-agent. A query is answered only after all that was sent to the run before it."""
        journal, parent = self._journal, self._journal.state.parent
        halt = journal.halt if journal.state.exchange else "cancelled" if journal.cancelled else None
        if journal.format.is_current and not subagents.is_awaited(child, self._loop.calls.states):
            halt = halt or "cancelled"
        return HaltCheck(halt=halt, parent=parent.workflow_id if parent else None)

    @workflow.query
    def open_record(self, record_id: str) -> AuditRecord | None:
        """All that is known of the call whose record was begun under this ID."""
        calls = (call for call in self._loop.calls.machines if call.state.record_id == record_id)
        return next(map(recording.record_of, calls), None)

    @workflow.query
    def events(self, start: int) -> EventPage:
        return self._journal.page(start)

    @workflow.query
    def transcript(self, after: Cursor) -> TranscriptPage:
        return self._loop.transcript.page(after)

    @workflow.query
    def verdict(self, decision_id: str) -> Verdict | None:
        return self._journal.state.verdicts.get(decision_id)

    @workflow.query
    def verdicts(self, ids: list[str]) -> Verdicts:
        """Temporal holds one query for a run that is busy and turns the rest away, so senders share one."""
        known = self._journal.state.verdicts
        return Verdicts(by_id={id: known[id] for id in ids if id in known})

    @workflow.query
    def receipt(self, message_id: str) -> Receipt | None:
        return self._journal.state.receipts.get(message_id)

    @workflow.query
    def edit_task(self, edit: Decision) -> EditTask | None:
        """It takes a record, since Temporal would sort a plain object's keys and so change the preview."""
        return self._loop.calls.edit_task(edit.request_id, edit.args or {})

    @workflow.query
    def subject(self, request_id: str) -> Subject | None:
        """What to sign, if the request is open."""
        return self._loop.calls.subject(request_id)

    @workflow.query
    def staff_subject(self, act: StaffAct) -> Subject:
        """What to sign for this act, as the chat stands now."""
        staff = self._journal.state.staff
        return self._loop.takeovers.subject(act.model_copy(update={"term": staff.term if staff else 0}))

    @workflow.query
    def settled(self, request_id: str) -> str | None:
        return self._journal.state.settled.get(request_id)

    @workflow.query
    def prompt(self) -> str:
        return latest_prompt(self._journal.state.messages)

    @workflow.query
    def long_text(self, id: str) -> LongText | None:
        return next((text for text in self._journal.state.long_texts or () if text.id == id), None)

    @workflow.query
    def instructions(self) -> str:
        return self._journal.state.instructions or ""

    @workflow.query
    def model_request(self, step: int, start: int, event: int | None) -> ModelRequest | None:
        """`None` if this execution did not make that step or, with `event`, that failed request."""
        return self._loop.steps.model_request(step, start, event)

    @workflow.query
    def wants_key(self, claimant: KeyOwner, key: str) -> bool:
        """Whether the call is still open, with this key."""
        same_run = claimant.first_run_id == self._journal.first_run_id
        return same_run and self._loop.calls.wants_key(claimant.call_id, key)

    @workflow.query
    def undo_target(self, call_id: str) -> UndoTarget | None:
        return self._journal.undo_targets.get(call_id) or self._loop.calls.undo_targets().get(call_id)

    @workflow.query
    def standing(self, holder: Holder, has_closed: bool) -> Standing | None:
        """For the lock of a limit. A run that was terminated cannot know that it has closed."""
        return self._loop.calls.standing(holder, has_closed=has_closed)

    @workflow.query
    def finding(self, late: LateReport) -> Finding:
        """What a late report would be recorded as, for a worker that finds the run ended."""
        return attempts.late_finding(self._journal.state, late, [])


def _latest_first(messages: list[Message]) -> Iterator[RecentMessage]:
    for message in reversed(messages):
        if message.role != "tool" and message.text and not (message.role == "user" and message.notice):
            yield RecentMessage(role=message.role, text=excerpt(message.text, _RECENT_CHARS))
