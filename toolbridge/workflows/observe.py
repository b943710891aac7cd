"""A log line for each of a run's events, and a way for telemetry to hear of them."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from weakref import WeakKeyDictionary

from temporalio import workflow

from toolbridge.records.calls import Call
from toolbridge.records.events import Event

Listener = Callable[[str, Event], None]
listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
"""Set by interceptors. Each is given the agent's name and the event, during replay too."""

_logger = logging.getLogger("toolbridge.run")
# For each run in memory, the call behind each request: a decision can come after its call has been closed.
_calls_by_request: WeakKeyDictionary[object, dict[str, str]] = WeakKeyDictionary()
_WARNINGS = {
    "model failed",
    "attempt unknown",
    "attempt no_worker",
    "attempt reset",
    "request in_doubt",
    "decision refused",
    "call denied",
    "call expired",
    "run failed",
}


def observe(agent: str, event: Event) -> None:
    for listener in listeners.get():
        listener(agent, event)
    if event.request:
        _calls_by_request.setdefault(workflow.instance(), {})[event.request.id] = event.request.call_id
    if workflow.unsafe.is_replaying():
        return
    message, details = _line(event)
    level = logging.WARNING if message in _WARNINGS else logging.INFO
    if message and _logger.isEnabledFor(level):
        about = {"workflow_id": workflow.info().workflow_id, "agent": agent, "step": event.step}
        fields = {**about, "call_id": _call_id(event), **details}
        _logger.log(level, message, extra={"toolbridge": {k: v for k, v in fields.items() if v is not None}})


def _call_id(event: Event) -> str | None:
    if event.call_id is None and event.verdict and event.verdict.decision:
        return _calls_by_request.get(workflow.instance(), {}).get(event.verdict.decision.request_id)
    return event.call_id


def _line(event: Event) -> tuple[str, dict[str, object]]:
    """Names, IDs and numbers only: nothing that a customer, a reviewer, a model or a tool wrote."""
    match event:
        case Event(kind="message"):
            return "message received", {}
        case Event(kind="turn", charge=charge, latency=latency) if charge and latency is not None:
            usage = dict(charge.usage or {})
            cost = None if charge.cost is None else float(charge.cost)
            seconds = latency.total_seconds()
            return "model answered", {"model": charge.model, "latency": seconds, **usage, "cost": cost}
        case Event(kind="retry"):
            return "model failed", {"model": model_of(event)}
        case Event(kind="compacted"):
            return "conversation compacted", {}
        case Event(kind="request", request=request) if request:
            return f"request {request.kind}", {"request_id": request.id, "tool": request.tool}
        case Event(verdict=verdict) if verdict:
            sent = verdict.decision
            details: dict[str, object] = (
                {"request_id": sent.request_id, "action": sent.action} if sent else {}
            )
            return f"decision {verdict.status}", details
        case Event(attempt=attempt) if attempt and attempt.status != "ok":
            seconds = (attempt.ended_at - attempt.started_at).total_seconds()
            return f"attempt {attempt.status}", {"latency": seconds}
        case Event(finding=finding) if finding:
            return f"reconcile {finding.status}", {}
        case Event(call=call) if call and call.duration is not None:
            seconds = call.duration.total_seconds()
            return f"call {call.outcome}", {"tool": tool_of(call), "model": call.asked_by, "latency": seconds}
        case Event(kind="answer" | "ended"):
            return f"run {ending_of(event)}", {}
    return "", {}


def model_of(event: Event) -> str:
    """A request that failed unbilled has no charge, and its text begins with the model."""
    return event.charge.model if event.charge else event.text.partition(": ")[0]


def tool_of(call: Call) -> str | None:
    """An invalid call's name may be anything that the model wrote."""
    return None if call.outcome == "invalid" else call.tool


def ending_of(event: Event) -> str:
    if event.result:
        return event.result.stopped or "done"
    return "cancelled" if event.text == "The run was cancelled." else "failed"
