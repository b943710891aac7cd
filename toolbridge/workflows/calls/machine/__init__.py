"""One call's life. Nothing here does I/O: `executors.py` does the work that a stage asks for.

Only this package writes to an open call, and only through `CallMachine.on`. `HANDLERS` says what each input
does at each stage, and `transitions.py` which moves are allowed.

The rule behind most of it: a call whose `unknown_since` is set may have happened, so it cannot end as a
failure. It ends with a result, or first learns that nothing happened.
"""

from collections.abc import Callable
from typing import Any

from toolbridge.records.callbacks import Completion
from toolbridge.records.calls import Finding
from toolbridge.records.children import Account, ChildNews
from toolbridge.records.decisions import Decision
from toolbridge.records.keys import KeyAnswer
from toolbridge.records.state import OpenCall, Stage
from toolbridge.records.tasks import LateReport, Report, Review
from toolbridge.workflows.calls.inputs import ChildEnded, Input, NotRun, Postponed, Tick
from toolbridge.workflows.journal import Journal

from . import attempts, callbacks, children, claims, doubts, gate
from .moves import Moves

Handlers = dict[type, Callable[[Moves, Any], object]]

AT_ANY_STAGE: Handlers = {
    Tick: lambda *_: None,
    Decision: gate.decided,
    LateReport: attempts.reported_late,
    Completion: callbacks.completed,
    ChildNews: children.heard,
}
HANDLERS: dict[Stage, Handlers] = {
    Stage.PLANNED: {Tick: claims.begin, NotRun: claims.ruled_out},
    Stage.SHARING: {Tick: claims.share},
    Stage.CLAIMING: {KeyAnswer: claims.answered, Tick: Moves.stop_if_halted},
    Stage.REVIEWING: {Review: gate.reviewed, Tick: Moves.stop_if_halted},
    Stage.AWAITING_APPROVAL: {Tick: gate.keep_waiting},
    Stage.REVIEWING_EDIT: {Review: gate.edit_reviewed, Tick: gate.drop_edit_if_halted},
    Stage.CLAIMING_EDIT: {KeyAnswer: gate.edit_claimed},
    Stage.READY: {Tick: attempts.start_if_due},
    Stage.MARKING: {KeyAnswer: claims.answered},
    Stage.RUNNING: {Report: attempts.reported, Postponed: attempts.postponed},
    Stage.AWAITING_CALLBACK: {Tick: callbacks.keep_waiting},
    Stage.ACCEPTING: {Report: callbacks.accepted},
    Stage.DELEGATED: {ChildEnded: children.ended},
    Stage.ACCOUNTING: {Account: children.accounted},
    Stage.RECONCILING: {Finding: doubts.reconciled, Tick: attempts.take_news},
    Stage.SETTLING: {Tick: doubts.check_again_if_due},
    Stage.IN_DOUBT: {Tick: doubts.keep_waiting},
    Stage.WAITING_OUT: {Tick: doubts.resume_if_due},
    Stage.RELEASING: {KeyAnswer: claims.released},
    Stage.DONE: {},
}


class CallMachine:
    """Moves one call from its plan to its result. Others may read `call` and `record`."""

    def __init__(self, journal: Journal, call: OpenCall) -> None:
        self.call, self.record = call, call.record
        self._moves = Moves(journal, call)

    def on(self, given: Input) -> None:
        handlers = AT_ANY_STAGE | HANDLERS[self.call.stage]
        handlers[type(given)](self._moves, given)
