"""Passing on each of a run's events: to the log as one line, and to telemetry."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from weakref import WeakKeyDictionary

from temporalio import workflow

from toolbridge.records.events import Event

Listener = Callable[[str, Event], None]
listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
"""Set by interceptors. Each is given the agent's name and the event, during replay too."""

_logger = logging.getLogger("toolbridge.run")
# For each run in memory, the call behind each request: a decision can come after its call has been closed.
_calls_by_request: WeakKeyDictionary[object, dict[str, str]] = WeakKeyDictionary()
_CONTRADICTION = "late result contradicts"
_WARNINGS = {
    "model failed",
    "attempt unknown",
    "attempt no_worker",
    "attempt reset",
    "request in_doubt",
    "decision refused",
    "completion refused",
    "call denied",
    "call expired",
    "run failed",
    "takeover lapsed",
    "takeover expired",
}


def observe(agent: str, event: Event) -> None:
    if (subject := event.request or event.wait) and subject.workflow_id != workflow.info().workflow_id:
        # This is a sub-agent's request or wait, and that run logs and counts it.
        return
    for listener in listeners.get():
        listener(agent, event)
    _log(agent, event)


def _log(agent: str, event: Event) -> None:
    if event.request:
        _calls_by_request.setdefault(workflow.instance(), {})[event.request.id] = event.request.call_id
    if workflow.unsafe.is_replaying():
        return
    message, details = _line(event)
    level = (
        logging.ERROR
        if message == _CONTRADICTION
        else logging.WARNING
        if message in _WARNINGS
        else logging.INFO
    )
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
    match event.kind:
        case "message":
            return "message received", {}
        case "turn" if event.cut_off:
            return "model interrupted", {"model": event.charge.model}
        case "turn":
            charge, seconds = event.charge, event.latency.total_seconds()
            usage, cost = dict(charge.usage or {}), None if charge.cost is None else float(charge.cost)
            return "model answered", {"model": charge.model, "latency": seconds, **usage, "cost": cost}
        case "retry":
            return "model failed", {"model": event.model}
        case "compacted":
            return "conversation compacted", {}
        case "request":
            request = event.request
            return f"request {request.kind}", {"request_id": request.id, "tool": request.tool}
        case "escalated":
            return "request escalated", {"request_id": event.request.id, "tool": event.request.tool}
        case "decision":
            sent = event.verdict.decision
            message = f"decision {event.verdict.status}"
            return message, {"request_id": sent.request_id, "action": sent.action} if sent else {}
        case "completion":
            return f"completion {event.verdict.status}", {}
        case "transfer":
            return "transferred", {}
        case "takeover":
            return f"takeover {event.change}", {}
        case "staff":
            return "staff answered", {}
        case "child":
            return "child started", {"child": event.child}
        case "attempt" if event.attempt.status != "ok":
            seconds = (event.attempt.ended_at - event.attempt.started_at).total_seconds()
            return f"attempt {event.attempt.status}", {"latency": seconds}
        case "finding" if event.finding.attempt:
            message = _CONTRADICTION if event.finding.contradicts else "late result recorded"
            return message, {"attempt": event.finding.attempt, "status": event.finding.status}
        case "finding":
            return f"reconcile {event.finding.status}", {}
        case "call":
            call = event.call
            took = None if call.duration is None else call.duration.total_seconds()
            return f"call {call.outcome}", {"tool": call.known_tool, "model": call.asked_by, "latency": took}
        case "answer" | "ended":
            return f"run {event.ending}", {}
    return "", {}
