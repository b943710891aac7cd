"""The key machine: a call reserves its key, marks it before an attempt, and then commits or releases it.

The key's lock is the only store. A run keeps nothing of a key once the call has ended.
"""

from __future__ import annotations

import asyncio
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from temporalio.exceptions import ActivityError

from toolbridge.records import names
from toolbridge.records.base import Arguments, Record, digest
from toolbridge.records.calls import Finding, KeyHeld, Outcome
from toolbridge.records.keys import (
    REMEMBERED_CHARS,
    REMEMBERED_FOR,
    Intent,
    KeyAnswer,
    KeyChange,
    KeyOwner,
    Purpose,
)
from toolbridge.records.tasks import KeyTask
from toolbridge.records.text import clip, compact_json, cut, describe, public
from toolbridge.records.undo import kept_with_key
from toolbridge.workflows import activities

from . import recording
from .stages import Executor, Rule, Stage
from .verdict import RESET_CAUTION, AttemptState, Verdict

if TYPE_CHECKING:
    from .machine import CallMachine, OpenCall

_PURPOSE_CHARS = 2_000  # a list of keys reads a thousand of these at once


class KeyState(Record):
    digest: str
    hold: Literal["reserved", "marked", "stale"] | None = None
    """What the lock has granted. `stale` may no longer be true, so the lock is asked again."""
    salt: str | None = None
    done_by: KeyOwner | None = None
    raw: str | None = None
    """With `done_by`, what the lock said of an effect that had been made already."""
    is_old: bool | None = None
    """It is the tool's `old_key`, which a call may use only to settle what was attempted under it."""


def as_owner(call: CallMachine, args: Arguments | None = None) -> KeyOwner:
    journal = call.journal
    return KeyOwner(
        workflow_id=journal.workflow_id,
        first_run_id=journal.first_run_id,
        call_id=call.record.id,
        fingerprint=digest(call.record.arguments if args is None else args, journal.state.context)[:32],
        reset_at=journal.state.reset_at,
    )


def intent(call: CallMachine) -> Intent:
    waiting = [attempt.number for attempt in call.attempts if attempt.state == "open" and attempt.number]
    return Intent(
        number=max(waiting, default=len(call.record.attempts) + 1),
        args=call.record.arguments,
        context=call.journal.state.context,
        terms=call.gate.terms,
        waits=bool(call.policy.waits),
        timeout=call.policy.timeout,
        record_id=call.state.record_id or recording.record_id(call),
    )


def purpose(call: CallMachine, args: Arguments, preview: str) -> Purpose:
    def if_small(values: Arguments) -> Arguments | None:
        return values if len(compact_json(values)) <= _PURPOSE_CHARS else None

    return Purpose(
        title=clip(preview or describe(call.record.tool, args), 500),
        args=if_small(args),
        context=if_small(public(call.journal.state.context)),
    )


def distrust_hold(call: CallMachine) -> None:
    if call.state.key:
        call.state.key.hold = "stale"


def must_ask_before_looking(call: CallMachine) -> bool:
    """After a reset the key may be another run's, and what is found under it another customer's payment."""
    key, is_asking = call.state.key, call.stage in (Stage.RESERVING, Stage.WRITING_INTENT)
    return bool(key and key.hold in (None, "stale") and call.only_reset_is_unknown and not is_asking)


def ask_again_before_running(call: CallMachine) -> None:
    if (key := call.state.key) and key.hold == "marked":
        key.hold = "reserved"


# Calls of one turn


def rival(call: CallMachine, key: str | None) -> OpenCall | None:
    """The call of this turn that is using the key. Waiting for it keeps the calls in their order."""
    for other in call.journal.state.calls:
        if other is not call.state and other.key and other.key.digest == key and not other.record.shared_from:
            began = other.key.hold in ("reserved", "marked") or other.stage is not Stage.READY
            if began and other.stage is not Stage.DONE:
                return other
    return None


def defers_to_another_call(call: CallMachine) -> bool:
    """An equal call of the same turn takes the first one's outcome, with no second approval."""
    record, key = call.record, call.state.key
    if key is None:
        return False
    if record.shared_from:
        first: OpenCall | None = next(
            c for c in call.journal.state.calls if c.record.id == record.shared_from
        )
        if first and first.record.arguments != record.arguments:  # it was edited, so this is judged afresh
            record.shared_from, first = None, rival(call, key.digest)
    else:
        first = None if key.hold in ("reserved", "marked") else rival(call, key.digest)
    if first is None or not call.only_reset_is_unknown:
        return False
    if (
        first.record.outcome and not record.shared_from
    ):  # it is giving the key back, and the lock will say how
        return True
    # Steps share nothing, or one saga's rollback would take an effect from under another.
    if first.record.arguments != record.arguments or record.saga or first.record.saga:
        record.key_held = KeyHeld(key=key.digest, by=call.journal.workflow_id)
        call.end("error", clash(record.tool, None))
        return True
    record.shared_from = first.record.id
    if first.stage is Stage.DONE and first.record.outcome:
        record.repeats = call.journal.workflow_id if first.record.outcome == "ok" else None
        call.end(first.record.outcome, _repeated(first.record.result))
    return True


# What the model reads. It learns nothing of another run.


def clash(tool: str, result: str | None) -> str:
    outcome = "is under way" if result is None else f"gave: {clip(result, 500)}"
    return (
        f"Not run: {tool} was already called for the same thing with other arguments, "
        f"and is done only once. That call {outcome}"
    )


def _repeated(result: str) -> str:
    return f"This repeats an earlier call, and was not run again. That call gave: {result}"


def is_repeat(call: CallMachine, other: KeyOwner, args: Arguments) -> bool:
    # A key that a run of format 1 or 2 held by itself has a digest of the arguments alone.
    return other.fingerprint in (as_owner(call, args).fingerprint, digest(args))


def ending_for(call: CallMachine, answer: KeyAnswer, args: Arguments) -> tuple[Outcome, str]:
    tool, other = call.record.tool, answer.other
    if other and answer.result is not None and is_repeat(call, other, args):
        return "ok", _repeated(answer.result)
    if other and answer.status != "doubt" and other.shares_run_with(as_owner(call)):
        return "error", clash(tool, answer.result)
    why = {
        "done": f"{tool} was already done for the same thing, and is done only once.",
        "open": f"an earlier request for the same thing is still open, and {tool} is done only once.",
        "doubt": f"an earlier attempt at the same thing may have happened, and {tool} is done only once.",
    }.get(answer.status, "it could not be checked whether this was already done. Try later.")
    return "error", f"Not run: {why}"


def may_read(call: CallMachine, attempt: AttemptState) -> bool:
    return attempt.owner is None or as_owner(call).may_read_result_of(attempt.owner)


def done_for_another(call: CallMachine, attempt: AttemptState) -> str | None:
    """The refusal, if what happened was an attempt with other values or for another customer."""
    owner, args = attempt.owner, call.record.arguments
    if attempt.report is None or (is_repeat(call, owner, args) if owner else attempt.args == args):
        return None
    result = attempt.report.text if may_read(call, attempt) else None
    return ending_for(
        call, KeyAnswer(status="done", other=owner or as_owner(call, attempt.args), result=result), args
    )[1]


# The lock's answers


def _answered(call: CallMachine, answer: KeyAnswer) -> None:
    key, other = call.state.key, answer.other
    assert key is not None
    if answer.status in ("granted", "doubt"):
        key.salt = answer.salt
    if answer.status == "granted":
        if answer.forgotten and key.hold is None:
            call.note(f"{answer.forgotten.by} had this key forgotten: {answer.forgotten.reason}")
        key.hold = "marked" if call.stage is Stage.WRITING_INTENT else "reserved"
        if key.is_old and not call.attempts:  # another call may by now have taken the new key
            return call.give_up(
                "error", "Not run: an earlier request for the same thing has just ended. Call it again."
            )
        if answer.asker != as_owner(call).attempt_id:
            distrust_hold(call)
            return call.hand_back()
        return _go_on(call)
    if other and answer.status == "doubt":
        key.hold = "reserved"
        inherit(call, other, answer.intent)
        return _go_on(call)
    if other is None:
        key.hold = "stale"  # the change may have been made, though no answer came
        return call.give_up(*ending_for(call, answer, call.record.arguments))
    key.hold = None
    if call.has_evidence or not call.only_reset_is_unknown:  # what this call did itself is settled first
        return call.give_up("error", "")
    if answer.status == "open" and rival(call, key.digest) and other.shares_run_with(as_owner(call)):
        return call.hand_back()
    return _end_as_taken(call, answer, other)


def _go_on(call: CallMachine) -> None:
    """A call that asked on its way into doubt goes on there, and not back to its approval."""
    if call.state.doubt and call.unknown:
        call.give_up("error", "")
    else:
        call.hand_back()


def _end_as_taken(call: CallMachine, answer: KeyAnswer, other: KeyOwner) -> None:
    if other.workflow_id != call.journal.workflow_id:
        call.note(f"The run {other.workflow_id!r} has this key.")
    outcome, text = ending_for(call, answer, call.record.arguments)
    if answer.status == "open" and call.unknown:  # the key's holder may be settling this call's own attempt
        text = f"It was refused: {text.removeprefix('Not run: ')}\n{RESET_CAUTION}"
    call.journal.heed_guard(answer.blocked)
    assert call.state.key is not None
    if answer.status == "done":
        call.state.key.done_by, call.state.key.raw, call.state.key.salt = other, answer.raw, answer.salt
    call.record.key_held = KeyHeld(key=call.state.key.digest, by=other.workflow_id)
    call.record.repeats = other.workflow_id if answer.status == "done" else None
    if outcome == "ok" and other.shares_run_with(as_owner(call)) and other.call_id != call.record.id:
        call.record.shared_from = other.call_id
    call.end(outcome, text)


def inherit(call: CallMachine, owner: KeyOwner, known: Intent | None) -> None:
    """An attempt whose own call is gone becomes this call's to settle, with all that was known of it."""
    if any(a.owner and a.owner.attempt_id == owner.attempt_id for a in call.attempts):
        return
    same_run, same_call = owner.shares_run_with(as_owner(call)), is_repeat(call, owner, call.record.arguments)
    attempt = AttemptState(
        origin="reset" if same_run and call.journal.state.reset_at else "other_run",
        number=known.number if known else None,
        args=known.args if known else call.record.arguments if same_call else None,
        started_at=call.now(),
        waits=bool(known and known.waits),
        owner=owner,
        intent=known,
    )
    cause = f"The run {owner.workflow_id!r} attempted the same thing, and left no outcome."
    if attempt.origin == "reset":
        cause = "The run was reset after it had attempted this, and before it knew the outcome."
        undone = [a.repeatable_until for a in call.attempts if a.origin == "reset"]
        attempt.repeatable_until = undone[-1] if undone and same_call and not attempt.waits else None
    attempt.lose(call.policy, call.now(), cause, may_be_running=True)
    call.attempts.append(attempt)


def _settled_for_others(call: CallMachine) -> dict[str, Finding]:
    """So that the records of the calls that made those attempts do not say "unknown" for ever."""
    found = f"The run {call.journal.workflow_id!r} found that it"
    return {
        known.record_id: Finding(
            status=attempt.state,
            text=f"{found} {'happened' if attempt.state == 'happened' else 'did not happen'}.",
            attempt=known.number,
        )
        for attempt in call.attempts
        if (known := attempt.intent) and known.record_id and attempt.state in ("happened", "not_happened")
    }


def _released(call: CallMachine, _: KeyAnswer) -> None:
    call.finish()


class KeyExecutor(Executor):
    def start(self) -> asyncio.Future[Any]:
        task = self.task()
        return self.start_activity(
            names.CLAIM,
            task,
            f"Key ({task.change.action}): {self.call.record.title}",
            result_type=KeyAnswer,
            start_to_close_timeout=timedelta(minutes=2),
            retry_policy=activities.LOCK_RETRIES,
        )

    def task(self) -> KeyTask:
        call = self.call
        assert call.state.key is not None
        inherited = [attempt.owner.attempt_id for attempt in call.attempts if attempt.owner]
        change = KeyChange(
            action="claim",
            claimant=as_owner(call),
            remember=call.policy.remember or REMEMBERED_FOR,
            at=call.now(),
            purpose=purpose(call, call.record.arguments, call.gate.terms.preview),
            cleared=inherited[-1] if inherited else None,
            saga=as_owner(call.sibling(call.record.saga))
            if call.record.saga and not call.state.undo
            else None,
            nothing_began=(call.state.pause is not None and call.verdict is Verdict.CLEAR) or None,
        )
        if call.stage is Stage.WRITING_INTENT:
            change.action, change.intent = "begin", intent(call)
        elif call.stage is Stage.RELEASING:
            self._say_how_it_ended(change)
        return KeyTask(
            tool=call.record.tool,
            key=call.state.key.digest,
            change=change,
            reader=self.result_task(),
            tree=self.journal.state.released.tree,
            settled=_settled_for_others(call) or None,
        )

    def _say_how_it_ended(self, change: KeyChange) -> None:
        """Only a definite non-event frees the key."""
        call = self.call
        change.action = "free" if call.verdict is Verdict.CLEAR else "leave"
        for attempt in call.attempts:
            if attempt.state == "happened" and attempt.report:
                change.action, change.claimant = "done", attempt.owner or as_owner(call, attempt.args)
                change.result = cut(attempt.report.text, REMEMBERED_CHARS)
                change.untrusted = call.state.untrusted or call.policy.untrusted
                change.raw = kept_with_key(attempt.report.raw)
                break

    def failed(self, error: ActivityError) -> object:
        self.call.note(f"The key's lock did not answer. {activities.why(error)}")
        return KeyAnswer(status="failed")


RULES = {
    Stage.RESERVING: Rule({KeyAnswer: _answered}, KeyExecutor),
    Stage.WRITING_INTENT: Rule({KeyAnswer: _answered}, KeyExecutor),
    Stage.RELEASING: Rule({KeyAnswer: _released}, KeyExecutor),
}
