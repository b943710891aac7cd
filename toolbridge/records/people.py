"""People, their groups, and who among them may decide a call."""

import unicodedata
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, Field, StringConstraints

from . import limits
from .base import Record
from .text import visible

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=limits.NAME_CHARS)]


def legible(name: str) -> str:
    if not name.isprintable() or visible(name) != name:
        raise ValueError("a name cannot hold control or invisible characters")
    return name


def _few_and_distinct(groups: list[str]) -> list[str]:
    if any("," in group for group in groups):
        raise ValueError("a group's name cannot hold a comma; give each group by itself")
    if sum(map(len, groups)) > limits.GROUPS_CHARS:
        raise ValueError(f"the names of the groups may have {limits.GROUPS_CHARS:,} characters in all")
    return list(dict.fromkeys(groups))


Groups = Annotated[list[Annotated[Name, AfterValidator(legible)]], AfterValidator(_few_and_distinct)]


def person(name: str) -> str:
    """One person, however their name is cased, spaced or padded with invisible characters."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(char for char in folded if unicodedata.category(char)[0] not in "CZ")


class Revocation(Record):
    at: AwareDatetime
    restored_at: AwareDatetime | None = None
    """When they were added again. Their votes count from then."""

    @property
    def changed_at(self) -> datetime:
        return self.restored_at or self.at

    def voids(self, sent_at: datetime | None) -> bool:
        return not (self.restored_at and sent_at and sent_at >= self.restored_at)


class Void(Record):
    """The payload of the `void` signal. It can only take votes away, so it needs no signature."""

    name: Name
    revocation: Revocation


class Escalation(Record):
    after: timedelta
    groups: list[str]


class Approvers(Record):
    """Who may decide a call with certain values."""

    groups: list[str] = Field(default_factory=list)
    """Empty means anyone."""
    excluded: str | None = None
    """The run's starter, if they may not."""
    escalations: list[Escalation] = Field(default_factory=list)
    """The earliest first."""

    def reached(self, waited: timedelta) -> list[Escalation]:
        return [step for step in self.escalations if step.after <= waited]

    def groups_after(self, waited: timedelta) -> list[str]:
        added = (group for step in self.reached(waited) for group in step.groups)
        return list(dict.fromkeys([*self.groups, *added])) if self.groups else []

    def why_not(self, by: str, groups: Iterable[str] | None, waited: timedelta = timedelta.max) -> str | None:
        return barred(by, groups or (), self.groups_after(waited), self.excluded)


class Terms(Record):
    """What people are shown of a call, and who and how many must agree."""

    preview: str = ""
    quorum: int = 1
    deciders: Approvers = Field(default_factory=Approvers)


def barred(by: str, groups: Iterable[str], allowed: Collection[str], excluded: str | None) -> str | None:
    if excluded is not None and person(by) == person(excluded):
        return f"{by} started this run, so it takes someone else."
    if allowed and set(allowed).isdisjoint(groups):
        return f"It takes someone in {' or '.join(allowed)}, and {by} is not."
    return None
