"""Moving a run of format 1 or 2 up to today's: its open calls, its work in flight and its keys."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.keys import REMEMBERED_CHARS, REMEMBERED_FOR, HeldKey, KeyOwner, Tree
from toolbridge.records.people import Approvers, Terms
from toolbridge.records.tasks import KeyHandover, Report
from toolbridge.records.text import cut
from toolbridge.workflows import activities
from toolbridge.workflows.calls import callbacks, decisions, idempotency
from toolbridge.workflows.calls.approval import GateState
from toolbridge.workflows.calls.attempts import AttemptExecutor, reported_late
from toolbridge.workflows.calls.driver import CallDriver, Work
from toolbridge.workflows.calls.idempotency import KeyState
from toolbridge.workflows.calls.machine import CallMachine, OpenCall
from toolbridge.workflows.calls.recovery import DoubtState
from toolbridge.workflows.calls.stages import Stage
from toolbridge.workflows.calls.subagents import ChildExecutor, SubagentState
from toolbridge.workflows.calls.turn import Calls
from toolbridge.workflows.calls.verdict import KEY_LIFETIME, RESET_WARNING, AttemptState
from toolbridge.workflows.run.journal import Journal
from toolbridge.workflows.run.state import State
from toolbridge.workflows.run.visibility import Visibility
from toolbridge.workflows.run.waiting import Waiter

from . import records as old
from . import rules
from .replay import ReleasedDriver

_HANDOVER_BYTES = 500_000
# Any other stage becomes `ready`, from which the machine works out what the call needs.
_STAGES = {
    **dict.fromkeys(
        (old.Stage.AWAITING_APPROVAL, old.Stage.REVIEWING_EDIT, old.Stage.CLAIMING_EDIT),
        Stage.AWAITING_APPROVAL,
    ),
    old.Stage.RUNNING: Stage.RUNNING,
    old.Stage.DELEGATED: Stage.DELEGATED,
    old.Stage.ACCOUNTING: Stage.DELEGATED,
    old.Stage.IN_DOUBT: Stage.IN_DOUBT,
    old.Stage.RELEASING: Stage.RELEASING,
    old.Stage.DONE: Stage.DONE,
}


def converted(state: State) -> list[OpenCall]:
    """It changes nothing, so a query can use it on a run that has not moved up."""
    return [_converted(state, call) for call in state.released.calls]


def _converted(state: State, was: old.OpenCall) -> OpenCall:
    call = OpenCall(record=was.record, policy=was.policy, stage=_STAGES.get(was.stage, Stage.READY))
    if call.stage is Stage.AWAITING_APPROVAL and was.request:
        call.wake_at = was.request.expires_at
    call.gate = GateState(
        terms=Terms(preview=was.preview, quorum=was.quorum, deciders=was.deciders or Approvers()),
        request=was.request,
        asked_at=was.asked_at,
        edit=was.edit,
        grant=was.grant and was.grant.model_copy(update={"preview_digest": digest(was.preview)}),
    )
    if was.key:
        call.key = KeyState(digest=was.key, hold=None if was.record.shared_from else "stale")
    if was.policy and was.key_tree:
        call.policy = was.policy.model_copy(update={"remember": None})
    if was.record.child:
        call.subagent = SubagentState(allowance=was.allowance, update=was.news, result=was.account)
    call.attempts = _own_attempts(was) + _other_attempts(state, was)
    _settle_attempts(was, call)
    if call.stage is Stage.IN_DOUBT:
        about = [place for place, attempt in enumerate(call.attempts) if attempt.state == "unknown"]
        call.doubt = DoubtState(about=about, asked_at=was.entered_at)
    return call


def _own_attempts(was: old.OpenCall) -> list[AttemptState]:
    record, policy, attempts = was.record, was.policy, []
    running = was.stage is old.Stage.RUNNING
    for number, made in enumerate(record.attempts, 1):
        lost = made.status in ("unknown", "reset")
        attempts.append(
            AttemptState(
                number=number,
                args=record.arguments,
                state="unknown" if number in (was.lost or ()) else "not_happened",
                started_at=made.started_at,
                report=Report(status=made.status, text=made.detail),
                cause=made.detail,
                waits=made.status == "pending" or (lost and bool(policy and policy.waits)),
                counts=number > len(record.attempts) + running - was.tries,
            )
        )
    if was.wait and attempts:
        waiting = next(
            (a for a in reversed(attempts) if a.report and a.report.status == "pending"), attempts[-1]
        )
        waiting.wait, waiting.waits = was.wait, True
        waiting.state = "open" if was.stage is old.Stage.AWAITING_CALLBACK else waiting.state
        if was.stage is old.Stage.ACCEPTING and waiting.state == "not_happened":
            waiting.state = "open"
    if was.record.child and attempts:
        attempts[-1].waits = False
        attempts[-1].state = "not_happened" if was.account else "open"
    if running:
        attempts.append(
            AttemptState(number=len(attempts) + 1, args=record.arguments, started_at=was.entered_at)
        )
    for attempt in attempts:
        if policy and policy.effect == "idempotent" and not (attempt.wait or record.child):
            attempt.repeatable_until = attempt.started_at + KEY_LIFETIME
    return attempts


def _other_attempts(state: State, was: old.OpenCall) -> list[AttemptState]:
    attempts, args = [], was.record.arguments
    if state.reset_at and was.policy and was.policy.effect != "read":
        doubted = rules.may_have_run_before(state, was) or rules.found_by_attempt(was)
        attempts.append(
            AttemptState(
                origin="reset",
                args=args,
                state="unknown" if doubted else "not_happened",
                started_at=state.reset_at,
                cause=RESET_WARNING,
                waits=bool(was.policy.waits),
            )
        )
    if owner := was.inherited:
        attempts.append(
            AttemptState(
                origin="other_run",
                args=args if owner.fingerprint == digest(args, state.context)[:32] else None,
                state="unknown",
                started_at=was.entered_at,
                cause=f"The run {owner.workflow_id!r} attempted the same thing, and left no outcome.",
                owner=owner,
            )
        )
    return attempts


def _settle_attempts(was: old.OpenCall, call: OpenCall) -> None:
    """What the released record said of the call as a whole, and not of any one attempt."""
    ended = [attempt for attempt in call.attempts if attempt.state != "open"]
    explained = was.completion or was.late or any(attempt.state == "unknown" for attempt in ended)
    if was.unknown_since and ended and not explained:
        ended[-1].state, ended[-1].cause = "unknown", was.account.text if was.account else ended[-1].cause
    for attempt in call.attempts:
        if attempt.state == "unknown":
            attempt.lost_at, attempt.may_land_until = was.unknown_since or was.entered_at, was.may_land_until
            if was.stage is old.Stage.WAITING_OUT:
                attempt.state, attempt.counts = "not_happened", False
    if was.record.outcome == "ok" and ended:
        ended[-1].state, ended[-1].report = "happened", Report(status="ok", text=was.record.result)


def driver_for(journal: Journal, waiter: Waiter, visibility: Visibility) -> CallDriver | ReleasedDriver:
    if journal.state.format:
        driver = CallDriver(journal, waiter, visibility)
        driver.first = _hand_over_keys(journal)
        return driver
    replayed = ReleasedDriver(journal, waiter, visibility)
    return move_up(journal, waiter, visibility, replayed) if journal.format.is_current else replayed


def move_up(journal: Journal, waiter: Waiter, visibility: Visibility, replayed: ReleasedDriver) -> CallDriver:
    calls = _move_state_up(journal)
    driver = CallDriver(journal, waiter, visibility)
    _take_over(driver, replayed, calls)
    driver.first = _hand_over_keys(journal)
    return driver


def _move_state_up(journal: Journal) -> list[old.OpenCall]:
    """Gives the calls as they were."""
    state, released = journal.state, journal.state.released
    if released.reset and not state.reset_at:  # format 1 left it to each attempt to notice
        state.reset_at = journal.now()
    state.format, state.calls[:] = names.FORMAT, converted(state)
    if state.events:
        own_tree = Tree(workflow_id=journal.workflow_id, first_run_id=journal.first_run_id)
        released.tree = state.parent.tree if state.parent else own_tree
    released.keys_to_hand_over = _keys_held(journal)
    calls, released.calls, released.claims, released.reset = released.calls, [], {}, None
    return calls


def _keys_held(journal: Journal) -> list[HeldKey]:
    state, until = journal.state, journal.now() + REMEMBERED_FOR
    tools = {call.id: call.name for m in state.messages if m.role == "assistant" for call in m.calls}
    keys = [
        HeldKey(
            tool=tools.get(claim.call_id, "a tool"),
            key=key,
            attempt=KeyOwner(
                workflow_id=journal.workflow_id,
                first_run_id=journal.first_run_id,
                call_id=claim.call_id,
                fingerprint=claim.args_digest,
            ),
            result=cut(claim.result, REMEMBERED_CHARS),
            until=until,
        )
        for key, claim in state.released.claims.items()
        if claim.result is not None
    ]
    for call in Calls(journal, state.calls).machines:
        if (key := call.state.key) and key.hold and call.stage is not Stage.DONE:
            owner = idempotency.as_owner(call)
            keys.append(held := HeldKey(tool=call.record.tool, key=key.digest, owner=owner, until=until))
            if any(attempt.origin == "own" and attempt.state != "not_happened" for attempt in call.attempts):
                held.attempt, held.intent = owner, idempotency.intent(call)
    return keys


def _take_over(driver: CallDriver, replayed: ReleasedDriver, calls: list[old.OpenCall]) -> None:
    """An attempt and a child go on. Any other work has no effect of its own, and is done again if needed."""
    driver.archiving += replayed.archiving
    for call, was in zip(driver.calls.machines, calls, strict=True):
        work = replayed.working.get(call.record.id)
        if call.stage is Stage.RUNNING and work:
            driver.working[call.record.id] = Work(
                call.moves, AttemptExecutor(call), work.activity, work.recalled, work.unclaimed
            )
        elif work and was.stage is not old.Stage.DELEGATED:
            activities.abandon(work.activity)
        if call.stage is Stage.DELEGATED:
            executor = ChildExecutor(call)
            child = work.activity if work and was.stage is old.Stage.DELEGATED else None
            driver.working[call.record.id] = Work(call.moves, executor, executor.resume(child))
        _pass_on_evidence(call, was)


def _pass_on_evidence(call: CallMachine, was: old.OpenCall) -> None:
    """What the released machine had been sent, and had yet to act on."""
    if was.late:
        reported_late(call, was.late)
    if was.completion:
        callbacks.take(call, was.completion)
    decisions.judge_in_order(call, was.undecided)


def _hand_over_keys(journal: Journal) -> "list[asyncio.Future[Any]]":
    """No call moves until the locks have the keys that the run held by itself."""
    keys = journal.state.released.keys_to_hand_over

    async def hand_over() -> None:
        while keys:
            size, count = 0, 0
            while count < min(len(keys), 50) and size < _HANDOVER_BYTES:
                size, count = size + len(keys[count].to_json()), count + 1
            await workflow.execute_activity(
                names.ADOPT_KEYS,
                KeyHandover(keys=keys[:count]),
                summary="Hand the run's keys to their locks",
                start_to_close_timeout=timedelta(minutes=5),
                heartbeat_timeout=activities.HEARTBEAT_TIMEOUT,
                retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=1)),
            )
            del keys[:count]

    return [asyncio.create_task(hand_over())] if keys else []
