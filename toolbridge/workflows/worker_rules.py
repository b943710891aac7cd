"""What a worker's settings ask of the runs that it holds. History keeps each answer, for any replay."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from temporalio import workflow

from toolbridge.records.decisions import Decision
from toolbridge.records.proofs import FLAWS, Flaw, Subject

Check = Callable[[Subject, Decision], Flaw | None]


@dataclass(frozen=True)
class WorkerRules:
    check: Check | None = None
    """Set if only signed decisions count."""
    archives: bool = False


_NONE = WorkerRules()
rules: ContextVar[WorkerRules] = ContextVar("rules", default=_NONE)
"""Set by an interceptor."""


class RecordedRules:
    """A patch marker is the one way to record an answer within the workflow task that needs it."""

    def __init__(self) -> None:
        self._checks = 0
        self._unarchived = 0
        self._archiving = False

    def flaw_in(self, subject: Subject, decision: Decision) -> Flaw | None:
        self._checks += 1
        check, possible = rules.get().check, list(FLAWS)
        if not workflow.unsafe.is_replaying():
            possible = [flaw] if check and (flaw := check(subject, decision)) else []
        return next((flaw for flaw in possible if workflow.patched(f"{flaw}-{self._checks}")), None)

    def archives(self) -> bool:
        """Once yes, it stays so for this execution, which costs one marker and not one for each call."""
        asked = workflow.unsafe.is_replaying() or rules.get().archives or self._archiving
        self._archiving = asked and workflow.patched(f"archive-{self._unarchived}")
        self._unarchived += not self._archiving
        return self._archiving
