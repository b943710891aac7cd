"""Logs and metrics for a run's events. Temporal's logger and meter are both silent during replay."""

import logging

from temporalio import workflow

from toolbridge.records.events import Event

_logger = workflow.LoggerAdapter(logging.getLogger("toolbridge.run"), None)
_logger.workflow_info_on_message = _logger.workflow_info_on_extra = False


def observe(agent: str, event: Event) -> None:
    if workflow.unsafe.is_replaying():
        return
    fields: dict[str, object] = {
        "workflow_id": workflow.info().workflow_id,
        "agent": agent,
        "step": event.step,
    }
    if event.call_id:
        fields["call_id"] = event.call_id
    if event.charge:
        fields["model"] = event.charge.model
    if event.latency:
        fields["latency"] = event.latency.total_seconds()
    if event.call:
        fields |= {"tool": event.call.tool, "outcome": event.call.outcome}
        level = logging.WARNING if event.call.outcome in ("denied", "expired") else logging.INFO
        _logger.log(level, f"call {event.call.outcome}", extra={"toolbridge": fields})
    elif event.verdict:
        level = logging.WARNING if event.verdict.status == "refused" else logging.INFO
        _logger.log(level, f"decision {event.verdict.status}", extra={"toolbridge": fields})
    elif event.kind in ("turn", "retry", "request", "compacted", "answer", "ended"):
        _logger.info(event.kind, extra={"toolbridge": fields})
