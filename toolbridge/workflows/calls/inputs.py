"""What can happen to a call: these, a person's decision, and the records that activities return."""

from dataclasses import dataclass
from typing import TypeAlias

from toolbridge.records.callbacks import Completion
from toolbridge.records.calls import Finding, Outcome
from toolbridge.records.children import Account, ChildNews
from toolbridge.records.decisions import Decision
from toolbridge.records.keys import KeyAnswer
from toolbridge.records.tasks import LateReport, Report, Review


@dataclass(frozen=True)
class Tick:
    """Time has passed, or something else in the run has moved."""


@dataclass(frozen=True)
class NotRun:
    """The call's plan, or a call before it, rules it out."""

    why: str
    outcome: Outcome


@dataclass(frozen=True)
class Postponed:
    """A worker took the attempt, and could not even read it."""

    why: str


@dataclass(frozen=True)
class ChildEnded:
    """Or it could not be started, since it had been."""


Input: TypeAlias = (
    Tick
    | NotRun
    | Postponed
    | Review
    | Decision
    | KeyAnswer
    | Report
    | LateReport
    | Finding
    | Completion
    | ChildNews
    | ChildEnded
    | Account
)
