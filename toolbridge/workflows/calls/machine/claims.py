"""A call's beginning and its end: taking its key, within the run and across runs, and giving it back."""

from toolbridge.records.keys import KeyAnswer
from toolbridge.records.state import Stage
from toolbridge.workflows.calls import keys
from toolbridge.workflows.calls.inputs import NotRun, Tick

from .moves import Moves


def ruled_out(moves: Moves, given: NotRun) -> None:
    moves.give_up(given.outcome, given.why)


def begin(moves: Moves, _: Tick) -> None:
    call = moves.call
    if moves.stop_if_halted():
        return
    if conflict := keys.conflict(moves.state, call.record, call.key, call.record.arguments):
        moves.end("error", conflict)
    elif not starts_sharing(moves):
        if moves.policy.remember and not call.holding and moves.journal.patched("remember"):
            moves.enter(Stage.CLAIMING)
        else:
            moves.enter_gate()


def starts_sharing(moves: Moves) -> bool:
    """Take the key within this run, or else wait for the outcome of the equal call that has it."""
    if first := keys.claim(moves.state, moves.call):
        moves.record.shared_from = first.call_id
        moves.enter(Stage.SHARING)
        if first.result is not None:
            moves.end("ok", keys.repeated(first.result))
    return first is not None


def share(moves: Moves, _: Tick) -> None:
    record = moves.record
    first = next(other for other in moves.state.calls if other.record.id == record.shared_from)
    if first.record.arguments != record.arguments and moves.journal.patched("sharing-an-edit"):
        record.shared_from = None
        moves.enter(Stage.PLANNED)
    elif first.stage is Stage.DONE and first.record.outcome:
        moves.end(first.record.outcome, keys.repeated(first.record.result))


def answered(moves: Moves, answer: KeyAnswer) -> None:
    """The holder has answered a claim, or the notice that an attempt is about to begin."""
    call = moves.call
    if answer.status == "granted" and call.stage is Stage.MARKING:
        call.holding = "marked"
        moves.enter(Stage.READY)
    elif answer.status == "granted":
        if answer.forgotten:
            moves.note(f"{answer.forgotten.by} had this key forgotten: {answer.forgotten.reason}")
        call.holding = "claimed"
        moves.enter_gate()
    elif answer.status == "doubt":
        call.holding, call.inherited = "claimed", answer.other
        moves.lose_track(may_be_running=True)
        moves.find_out()
    elif answer.other:
        call.holding = None
        moves.note(f"The run {answer.other.workflow_id!r} has this key.")
        moves.end(*keys.ending_for(call.record.tool, answer))
    else:
        moves.give_up(*keys.ending_for(call.record.tool, answer))


def released(moves: Moves, _: KeyAnswer) -> None:
    record = moves.record
    if record.outcome == "ok" and keys.is_anothers_effect(moves.journal, moves.call):
        record.outcome, record.result = keys.ending_for(record.tool, KeyAnswer(status="done"))
    moves.finish()
