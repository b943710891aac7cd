"""The workflow that runs every agent: its input, its signals and its end."""

import inspect
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, Literal, TypeVar

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, CancelledError

from toolbridge.records import names
from toolbridge.records.base import Record, Unreadable, read
from toolbridge.records.handoffs import StaffAct
from toolbridge.records.runs import About, Cancelling, ChatMessage, HistoryMessage, Result, Start
from toolbridge.records.text import clip
from toolbridge.records.undo import UndoNews
from toolbridge.workflows.calls.decisions import record_verdict
from toolbridge.workflows.compat import Change, Format

from . import chat
from .event_log import observe
from .journal import Journal
from .loop import Loop
from .queries import Queries
from .state import State

R = TypeVar("R", bound=Record)
F = TypeVar("F", bound=Callable[..., Any])
_NO_INPUT = RawValue(Payload())


def _surplus_hidden(method: F) -> F:
    """Surplus arguments must reach us to be refused, but Temporal ignores the hints of a variadic method."""
    signature = inspect.signature(method)
    method.__signature__ = signature.replace(parameters=list(signature.parameters.values())[:-1])  # type: ignore[attr-defined]
    return method


# The sandbox guards against user code, and there is none here; the import contracts keep it so.
@workflow.defn(name=names.WORKFLOW, sandboxed=False)
class AgentRun(Queries):
    # Input and signals arrive raw: one that Temporal failed to decode would fail the task forever.
    @workflow.init
    @_surplus_hidden
    def __init__(self, start: RawValue = _NO_INPUT, *surplus: object) -> None:
        self._bad_start: str | None = None
        carried = _carried_state(start)
        format = Format(carried.format if carried else _declared_format(start))
        try:
            state, history = (carried, []) if carried else _beginning(_only([start], format, Start))
        except Unreadable as fault:
            state, history = State(agent="unknown"), []
            self._bad_start = f"The run's input is not valid: {fault}"
        state.started_by = state.started_by or _starter()
        self._journal = Journal(state, format, observe)
        if format.has(Change.SCREENING):
            state.unseeded = history or state.unseeded
        else:
            state.messages += chat.seed(self._journal, history)
        self._loop = Loop(self._journal)

    @workflow.run
    @_surplus_hidden
    async def run(self, start: RawValue = _NO_INPUT, *surplus: object) -> Result:
        # A cancellation from before the first task would otherwise be noticed only once work had begun.
        self._journal.cancelled = workflow.cancellation_reason() is not None
        try:
            if self._bad_start:
                raise ApplicationError(self._bad_start, type="BadInput")
            result = await self._loop.serve()
        except ApplicationError as error:
            await self._record_cancellation()
            self._end("failed", error.message)
            raise
        if result is None:
            await self._await_cancellation()
        await self._record_cancellation()
        if result is None:
            self._end("cancelled", "The run was cancelled.")
            raise CancelledError
        self._loop.visibility.ended(result.stopped or "done")
        return result

    def _end(self, how: Literal["failed", "cancelled"], why: str) -> None:
        self._journal.add("ended", text=why, ending=how)
        self._loop.visibility.ended(how)

    async def _record_cancellation(self) -> None:
        self._loop.cancellation.write_if_due()
        if archiving := self._loop.cancellation.archiving:
            await archiving
        await self._loop.takeovers.finish()

    async def _await_cancellation(self) -> None:
        """A sub-agent can learn that its parent is cancelled before Temporal has passed that on."""
        patience = workflow.now() + timedelta(minutes=1)
        while self._journal.halt_above and not self._journal.cancelled and workflow.now() < patience:
            await self._loop.waiter.until(lambda: False, {patience: "Wait for the parent's cancellation"})

    @workflow.signal(dynamic=True)
    def signal(self, name: str, args: Sequence[RawValue]) -> None:
        journal, read = self._journal, partial(_only, args, self._journal.format)
        journal.format.move_up_if_due()
        self._loop.waiter.resets.look()
        self._loop.waiter.wake()
        try:
            if name == names.SAY:
                chat.receive(journal, _only(args, journal.format, ChatMessage))
                self._loop.previews.keep_up()
            elif name == names.CLOSE:
                journal.state.closing = True
            elif name == names.UNDONE:
                chat.hear_of_undo(journal, _only(args, journal.format, UndoNews))
            elif name == names.STAFF and journal.format.is_current:
                self._loop.takeovers.receive(_only(args, journal.format, StaffAct))
            elif name == names.CANCELLING:
                journal.state.cancelling = _only(args, journal.format, Cancelling)
            elif not self._loop.driver.signal(name, read):
                raise Unreadable(f"the signals are {names.DECIDE}, {names.SAY} and {names.CLOSE}")
        except Unreadable as fault:
            if name == names.DECIDE:
                record_verdict(journal, None, None, "refused", f"Not a decision: {fault}")
            else:
                journal.add("notice", text=f"The signal {clip(name, 80)!r} was ignored: {fault}")


def _only(args: Sequence[object], format: Format, kind: type[R]) -> R:
    record = read(kind, _data_of(args))
    if field := format.unknown_field(record):
        raise Unreadable(f"{field}: Extra inputs are not permitted")
    return record


def _data_of(args: Sequence[object]) -> bytes:
    if len(args) != 1 or not isinstance(args[0], RawValue):
        raise Unreadable("it takes exactly one JSON object")
    if args[0].payload.metadata.get("encoding") == names.ENCRYPTED:
        # Not malformed: this raises and fails the task, which keeps it for a worker that has its key.
        workflow.payload_converter().from_payload(args[0].payload)
    return args[0].payload.data


class _Numbered(Record):
    format: int | None = None


def _declared_format(raw: object) -> int | None:
    try:
        return read(_Numbered, _data_of([raw])).format
    except Unreadable:
        return None


def _starter() -> str | None:
    """Formats 1 and 2 name the starter only in the memo. With none, `exclude_starter` refuses a call."""
    try:
        return read(About, workflow.info().raw_memo.get(names.ABOUT_MEMO, Payload()).data).by
    except Unreadable:
        return None


def _carried_state(raw: object) -> State | None:
    """Temporal decodes it itself when a second argument, a chat's events, comes with it."""
    if isinstance(raw, RawValue) and raw.payload.metadata.get("encoding") == b"binary/plain":
        raw = raw.payload.data
    return State.unpack(raw) if isinstance(raw, bytes) and workflow.info().continued_run_id else None


def _beginning(start: Start) -> tuple[State, list[HistoryMessage]]:
    state = State(
        format=start.format,
        agent=start.agent,
        started_by=start.by,
        context=start.context,
        idle_timeout=start.idle_timeout,
        queue=[]
        if start.prompt is None
        else [ChatMessage(id="prompt", text=start.prompt, files=start.files)],
        max_cost=start.max_cost,
        parent=start.parent,
        undo=start.undo,
    )
    state.untrusted = start.parent.exposure if start.parent else None
    state.released.tree = start.parent.tree if start.parent else None
    return state, start.history or []
