"""Comparing the effects that two runs asked for."""

from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from itertools import permutations
from typing import Literal

from pydantic import Field

from toolbridge.records.base import Arguments, Record

from .recorded_calls import Asked

Verdict = Literal["same", "different", "unknown"]


class AskedEffect(Record):
    tool: str
    arguments: Arguments
    message: int | None = None
    """The number of the user's message that led to it, from 1."""

    @classmethod
    def among(cls, calls: list[Asked]) -> list["AskedEffect"]:
        effects = (call for call in calls if call.is_effect)
        return [cls(tool=call.tool, arguments=call.args, message=call.message or None) for call in effects]


class Rehearsal(Record):
    """What a new agent made of a past run's messages."""

    verdict: Verdict
    reasons: list[str] = Field(default_factory=list)
    """Each difference, and then whatever could not be known."""
    was: list[AskedEffect] = Field(default_factory=list)
    now: list[AskedEffect] = Field(default_factory=list)
    text: str = ""
    was_text: str = ""
    cost: Decimal | None = Decimal(0)
    """USD, or `None` if any turn is unpriced."""
    was_cost: Decimal | None = None


@dataclass(frozen=True)
class Gap:
    """Why a rehearsal could not go on."""

    message: int
    why: str


def compare(
    was: list[Asked], now: list[Asked], gap: Gap | None, cut_short: Collection[int]
) -> tuple[Verdict, list[str]]:
    """`cut_short` has the messages whose past work was stopped from outside, so that it is not whole."""
    unknown = [
        f"The record does not say whether {call.tool} has effects." for call in was if call.is_effect is None
    ]
    missing, extra = [call for call in was if call.is_effect], []
    pairs: list[tuple[Asked, Asked]] = []
    for call in (call for call in now if call.is_effect):
        if twin := next((old for old in missing if old.is_like(call) and old.message == call.message), None):
            missing.remove(twin)
            pairs.append((twin, call))
        elif call.message in cut_short:
            unknown.append(f"It asks for {call}{_where(call)}, on which the past run was stopped early.")
        else:
            extra.append(call)
    if gap:  # it may still have asked for the rest
        missing = [call for call in missing if 0 < call.message < gap.message]
    differences = [
        *(f"It now asks for {call}{_where(call)}." for call in extra),
        *(f"It no longer asks for {call}{_where(call)}." for call in missing),
        *(
            f"It now asks for {second} before {first}."
            for (first, first_now), (second, second_now) in permutations(pairs, 2)
            if first.precedes(second)
            and second_now.precedes(first_now)
            and first.identifiers & second.identifiers
        ),
    ]
    unknown = list(dict.fromkeys([*unknown, *([gap.why] if gap else [])]))
    return "different" if differences else "unknown" if unknown else "same", differences + unknown


def _where(call: Asked) -> str:
    return f" at message {call.message}" if call.message else ""
