"""Asking the runs above a sub-agent whether they have halted. The root speaks for its whole tree."""

from datetime import timedelta

from temporalio import activity

from toolbridge.records import names
from toolbridge.records.calls import Halt
from toolbridge.records.children import HaltCheck
from toolbridge.temporal.finding import if_found
from toolbridge.workflows.run.workflow import AgentRun

from .heartbeat import heartbeats

_PATIENCE = timedelta(seconds=30)


async def halt_above(parent: str | None, patience: timedelta = _PATIENCE) -> Halt | None:
    """Raises if one of them does not answer, since that is no permission to go on."""
    child = activity.info().workflow_id or ""
    while parent:
        run = activity.client().get_workflow_handle(parent)
        check = HaltCheck(halt="cancelled")
        with if_found():
            if not (await run.describe()).close_time:
                check = await run.query(AgentRun.halt, child, rpc_timeout=min(patience, _PATIENCE))
        if check.halt:
            return check.halt
        child, parent = parent, check.parent
    return None


@activity.defn(name=names.HALT_ABOVE)
async def check_halt_above(parent: str) -> HaltCheck:
    with heartbeats():
        return HaltCheck(halt=await halt_above(parent))
