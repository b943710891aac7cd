"""Keys within one run, and what a call says to and of the holder of a remembered key."""

from typing import Literal

from toolbridge.records.base import Arguments, digest
from toolbridge.records.calls import Call, Outcome
from toolbridge.records.keys import Claimant, KeyAnswer
from toolbridge.records.state import Claim, OpenCall, State
from toolbridge.records.text import clip
from toolbridge.workflows.journal import Journal

from . import reset


def conflict(state: State, record: Call, key: str | None, args: Arguments) -> str | None:
    """Why the call may not have these arguments: another call has the key, with others."""
    claim = state.claims.get(key or "")
    if claim is None or claim.call_id == record.id or claim.args_digest == digest(args):
        return None
    outcome = "is under way" if claim.result is None else f"gave: {clip(claim.result, 500)}"
    return (
        f"Not run: {record.tool} was already called for the same thing with other arguments, "
        f"and is done only once. That call {outcome}"
    )


def claim(state: State, call: OpenCall) -> Claim | None:
    """Take the call's key, or else return the claim of the equal call that has it."""
    if call.key is None:
        return None
    mine = Claim(call_id=call.record.id, args_digest=digest(call.record.arguments))
    first = state.claims.setdefault(call.key, mine)
    return None if first.call_id == mine.call_id else first


def end_claim(state: State, call: OpenCall, result: str | None) -> None:
    """Keep the result for later calls or, with none, free the key."""
    own = state.claims.get(call.key or "")
    if call.key and own and own.call_id == call.record.id:
        own.result = result
        if result is None:
            del state.claims[call.key]


def repeated(result: str) -> str:
    return f"This repeats an earlier call, and was not run again. That call gave: {result}"


def claimant(journal: Journal, call: OpenCall) -> Claimant:
    return Claimant(
        workflow_id=journal.workflow_id,
        first_run_id=journal.first_run_id,
        call_id=call.record.id,
        fingerprint=digest(call.record.arguments, journal.state.context)[:32],
    )


def is_anothers_effect(journal: Journal, call: OpenCall) -> bool:
    """The doubt is about another run's attempt, whose result this run's model may not read."""
    return call.inherited is not None and call.inherited.fingerprint != claimant(journal, call).fingerprint


def ending_for(tool: str, answer: KeyAnswer) -> tuple[Outcome, str]:
    """What the model reads of a call that was not given its key. It learns nothing of the other run."""
    if answer.status == "done" and answer.result is not None:
        return "ok", repeated(answer.result)
    why = {
        "done": f"{tool} was already done for the same thing, and is done only once.",
        "open": f"an earlier request for the same thing is still open, and {tool} is done only once.",
        "doubt": f"an earlier attempt at the same thing may have happened, and {tool} is done only once.",
    }.get(answer.status, "it could not be checked whether this was already done. Try later.")
    return "error", f"Not run: {why}"


def last_word(state: State, call: OpenCall) -> Literal["done", "free", "leave"]:
    """What a call that has ended tells the holder. Only a definite non-event frees the key."""
    if call.record.outcome == "ok":
        return "done"
    return "leave" if reset.may_have_run_before(state, call) else "free"
