"""A call that hands the conversation over. It runs nothing, and ends after all the others of its turn."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .stages import Stage

if TYPE_CHECKING:
    from .machine import CallMachine, OpenCall


def is_transfer(call: OpenCall) -> bool:
    return bool(call.policy and call.policy.transfer)


def chosen(calls: list[OpenCall]) -> OpenCall | None:
    return next((call for call in calls if is_transfer(call) and call.record.outcome == "ok"), None)


def advance(call: CallMachine) -> None:
    """Of several in one turn, the first counts."""
    calls = call.journal.state.calls
    in_turn = sorted((each for each in calls if each.stage is not Stage.DONE), key=is_transfer)
    if in_turn[0] is not call.state:
        return
    if first := chosen(calls):
        call.end("error", f"Not run: only one transfer counts in a turn, and that was {first.record.tool}.")
    elif agent := call.policy.transfer and call.policy.transfer.agent:
        call.end("ok", f"The conversation is now with the agent {agent}, which answers the user from here.")
    else:
        call.end("ok", "The chat now waits for a member of staff.")
