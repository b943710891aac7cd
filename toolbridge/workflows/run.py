"""The one workflow: its input, its signals and its end."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, CancelledError

from toolbridge.records import names
from toolbridge.records.base import Record, Unreadable, read
from toolbridge.records.callbacks import Completion
from toolbridge.records.children import ChildNews
from toolbridge.records.decisions import Decision
from toolbridge.records.events import Event
from toolbridge.records.runs import About, Result, Said, Say, Start
from toolbridge.records.state import State
from toolbridge.records.tasks import LateReport
from toolbridge.records.text import clip

from . import chat
from .archiving import Archiver
from .event_log import log_event
from .journal import Journal
from .listeners import tell_listeners
from .loop import Loop
from .queries import Queries
from .worker_rules import RecordedRules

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
        try:
            state, history = _beginning(start)
        except Unreadable as fault:
            state, history = State(agent="unknown"), []
            self._bad_start = f"The run's input is not valid: {fault}"
        info, rules = workflow.info(), RecordedRules()
        self._journal = Journal(
            state,
            workflow_id=info.workflow_id,
            first_run_id=info.first_execution_run_id,
            now=workflow.now,
            observe=partial(_observe, state.agent),
            patched=workflow.patched,
            flaw_in=rules.flaw_in,
        )
        self._journal.started_by = _starter()
        self._previous_run_id = info.continued_run_id if state.events else None
        chat.seed(self._journal, history)
        self._loop = Loop(self._journal, Archiver(self._journal, rules))

    @workflow.run
    @_surplus_hidden
    async def run(self, start: RawValue = _NO_INPUT, *surplus: object) -> Result:
        # One that came before the first task would otherwise be noticed only after something had started.
        self._journal.cancelled = workflow.cancellation_reason() is not None
        try:
            if self._bad_start:
                raise ApplicationError(self._bad_start, type="BadInput")
            result = await self._loop.serve()
        except ApplicationError as error:
            self._end("failed", error.message)
            raise
        if result is None:
            self._end("cancelled", "The run was cancelled.")
            raise CancelledError
        self._loop.visibility.ended(result.stopped or "done")
        return result

    def _end(self, how: Literal["failed", "cancelled"], why: str) -> None:
        self._journal.add("ended", text=why, ending=how)
        self._loop.visibility.ended(how)

    @workflow.signal(dynamic=True)
    def signal(self, name: str, args: Sequence[RawValue]) -> None:
        self._loop.waiter.resets.look()
        self._loop.waiter.wake()
        try:
            if name == names.DECIDE:
                self._loop.calls.decide(_only(args, self._journal.patched, Decision))
            elif name == names.SAY:
                chat.receive(self._journal, _only(args, self._journal.patched, Say))
            elif name == names.CLOSE:
                self._journal.state.closing = True
            elif name == names.LATE and self._journal.patched("late-reports"):
                self._loop.calls.report_late(_only(args, self._journal.patched, LateReport))
            elif name == names.COMPLETE and self._journal.patched("callbacks"):
                self._loop.calls.complete(_only(args, self._journal.patched, Completion))
            elif name == names.CHILD and any(call.record.child for call in self._journal.state.calls):
                self._loop.calls.hear(_only(args, self._journal.patched, ChildNews))
            elif name != names.CHILD or not self._journal.patched("children"):  # news that came too late
                raise Unreadable(f"the signals are {names.DECIDE}, {names.SAY} and {names.CLOSE}")
        except Unreadable as fault:
            if name == names.DECIDE:
                self._loop.calls.refuse(None, f"Not a decision: {fault}")
            else:
                self._journal.add("notice", text=f"The signal {clip(name, 80)!r} was ignored: {fault}")


def _observe(agent: str, event: Event) -> None:
    if (subject := event.request or event.wait) and subject.workflow_id != workflow.info().workflow_id:
        return  # a child's, which logs and counts its own
    tell_listeners(agent, event)
    log_event(agent, event)


def _only(args: Sequence[object], patched: Callable[[str], bool], kind: type[R]) -> R:
    if len(args) != 1 or not isinstance(args[0], RawValue):
        raise Unreadable("it takes exactly one JSON object")
    if args[0].payload.metadata.get("encoding") == names.ENCRYPTED:
        # Not malformed: this raises and fails the task, which keeps it for a worker that has its key.
        workflow.payload_converter().from_payload(args[0].payload)
    record = read(kind, args[0].payload.data)
    # What an older worker refused for an unknown field must stay refused on replay.
    for field in sorted(record.model_fields_set & kind.ADDED_FIELDS):
        if not patched(f"{kind.__name__}.{field}"):
            raise Unreadable(f"{field}: Extra inputs are not permitted")
    return record


def _starter() -> str | None:
    """From the memo, since a released worker would refuse a run whose input named its starter."""
    try:
        return read(About, workflow.info().raw_memo.get(names.ABOUT_MEMO, Payload()).data).by
    except Unreadable:
        return None


def _beginning(raw: object) -> tuple[State, list[Said]]:
    continued = workflow.info().continued_run_id
    if continued and isinstance(raw, RawValue) and raw.payload.metadata.get("encoding") == b"binary/plain":
        return State.unpack(raw.payload.data), []
    start = _only([raw], workflow.patched, Start)
    queue = [] if start.prompt is None else [Say(id="prompt", text=start.prompt, files=start.files)]
    return State(
        agent=start.agent,
        context=start.context,
        idle_timeout=start.idle_timeout,
        queue=queue,
        max_cost=start.max_cost,
        parent=start.parent,
    ), start.history or []
