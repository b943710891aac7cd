"""Undoing a call or a saga afterwards. A run of its own does it, so that the undo is an ordinary call."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError

from toolbridge.activities.tools.idempotency import KeyLockClient
from toolbridge.audit import undoable
from toolbridge.errors import DecisionRefused, ToolbridgeError, Unreachable
from toolbridge.records.decisions import Request
from toolbridge.records.people import barred
from toolbridge.records.runs import Start
from toolbridge.records.undo import UndoOrder, UndoTarget, undo_name
from toolbridge.settings import Settings
from toolbridge.store.objects import Store
from toolbridge.temporal.finding import if_found
from toolbridge.workflows.run.workflow import AgentRun

from . import decisions, starting
from .availability import Stall, are_serving
from .reading.execution import Execution
from .reading.status import awaited_in_tree
from .reading.watch import snapshot, watch


async def undoable_part(temporal: Client, settings: Settings, workflow_id: str, call_id: str) -> UndoTarget:
    """With only the effects that stand. Raises if there are none, or they cannot all be undone."""
    target = await _from_run(temporal, workflow_id, call_id)
    if target is None and (store := Store.if_set(settings.store, temporal.data_converter.payload_codec)):
        target = await undoable.find(store, workflow_id, call_id)
    if target is None:
        raise ToolbridgeError(
            f"The run {workflow_id!r} has no call {call_id!r} that can be undone. Its tool needs an "
            "`undo`, its effect must have happened, and a saga is undone whole."
        )
    if target.is_open:
        raise ToolbridgeError("The call has not ended. Let it end, or cancel its run.")
    effects = [effect for effect in target.effects if effect.state != "not_happened"]
    if fixed := next(
        (each for each in effects if each.state == "happened" and not each.policy.undoable), None
    ):
        raise ToolbridgeError(f"Its step {fixed.tool} has no undo, so the rest must stand too.")
    locks = [KeyLockClient(temporal, settings, undo_name(each.tool), each.undo_key) for each in effects]
    target.effects = [
        each for each, lock in zip(effects, locks, strict=True) if (await lock.read()).state != "done"
    ]
    if not target.effects:
        raise ToolbridgeError("It is undone already, or had no effect.")
    return target


async def _from_run(temporal: Client, workflow_id: str, call_id: str) -> UndoTarget | None:
    """Each execution knows the calls that ended in it."""
    with if_found():
        seen = await snapshot(temporal, workflow_id)
        execution: Execution | None = seen.execution
        while execution:
            if target := await execution.ask(AgentRun.undo_target, call_id):
                target.is_open &= execution is seen.execution and not seen.ended
                return target
            execution = execution.sibling((await execution.beginning())[1])
    return None


def why_not(target: UndoTarget, by: str, groups: Sequence[str] | None) -> str | None:
    deciders = target.terms.deciders
    return barred(by, groups or (), deciders.groups_after(timedelta.max), deciders.excluded)


async def undo(
    temporal: Client,
    settings: Settings,
    workflow_id: str,
    call_id: str,
    *,
    by: str,
    reason: str,
    groups: Sequence[str] | None,
) -> str:
    """Gives the ID of the run that undoes it."""
    if not (isinstance(reason, str) and reason.strip()):
        raise ToolbridgeError("reason: say why it is undone. It is recorded.")
    target = await undoable_part(temporal, settings, workflow_id, call_id)
    order = starting.checked(UndoOrder, target=target, by=by, reason=reason.strip())
    if why := why_not(target, order.by, groups):
        raise DecisionRefused(why)
    if not await are_serving(temporal, settings.task_queue):
        raise Unreachable(f"An undo is run by a worker. {Stall.of_absent(settings.task_queue).text}")
    given = starting.start_of(
        agent=target.agent,
        by=target.started_by,
        prompt=f"Undo {target.title}",
        context=target.context,
        undo=order,
    )
    while not await _confirmed(temporal, settings, target.run_id, given, groups):
        with suppress(WorkflowFailureError):  # another's order was refused, and its run is ending
            await temporal.get_workflow_handle(target.run_id).result()
    return target.run_id


async def _confirmed(
    temporal: Client, settings: Settings, id: str, given: Start, groups: Sequence[str] | None
) -> bool:
    """Start the run or join the one that is open, and approve its order unless someone just has."""
    assert given.undo is not None
    is_ours = await starting.start(temporal, settings.task_queue, id, given, again=True)
    if request := await _request_for_order(temporal, id):
        decision = decisions.decision_of(
            request_id=request.id, action="approve", by=given.undo.by, groups=groups
        )
        try:
            await decisions.decide(await snapshot(temporal, id), decision, settings)
        except DecisionRefused:
            if await _request_for_order(temporal, id):
                with suppress(RPCError):
                    await temporal.get_workflow_handle(id).cancel() if is_ours else None
                raise
        else:
            return True
    page = await (await snapshot(temporal, id)).execution.ask(AgentRun.events, 0)
    if page and (page.first or any(e.verdict and e.verdict.status == "settled" for e in page.events)):
        return True
    if is_ours:
        raise ToolbridgeError(f"Nothing was undone: the run {id!r} ended before it took the order.")
    return False


async def _request_for_order(temporal: Client, id: str) -> Request | None:
    """`None` once that has been answered."""
    async for seen in watch(temporal, id):
        if seen.ended:
            break
        if seen.changed and (page := await seen.execution.ask(AgentRun.events, 0)):
            if page.first or any(event.kind == "settled" for event in page.events):
                break
            if requests := (await awaited_in_tree(seen)).requests:
                return requests[0]
    return None
