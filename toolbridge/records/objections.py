"""Why an open request refuses a decision. The run judges by these rules, and a dialog predicts by them."""

from collections.abc import Iterable
from datetime import datetime

from . import limits
from .calls import Halt
from .decisions import Action, Request
from .people import person

_TOO_LATE: dict[Halt, str] = {
    "blocked": "Too late. A guard blocked the message.",
    "interrupted": "Too late. The user interrupted with a new message.",
    "taken_over": "Too late. A member of staff took the chat over.",
    "cancelled": "Too late. The run was cancelled or passed its deadline.",
    "deadline": "Too late. The run was cancelled or passed its deadline.",
}


def objection(request: Request, action: Action, sent_at: datetime | None, halt: Halt | None) -> str | None:
    if request.kind == "in_doubt":
        wrong = action != "resolve"
        return "This call is in doubt. Find out whether it happened, and resolve it." if wrong else None
    if action == "resolve":
        return "This call has not run. Approve or deny it."
    if request.expires_at and sent_at and sent_at > request.expires_at:
        return "Too late. It was sent after the request expired."
    return _TOO_LATE[halt] if halt and not request.undoes else None


def second_vote(by: str, voters: Iterable[str]) -> str | None:
    return f"{by} has voted; it takes someone else." if person(by) in map(person, voters) else None


def too_many_edits(requests_so_far: int) -> str | None:
    reached = requests_so_far > limits.EDITS_PER_CALL
    return f"The limit of {limits.EDITS_PER_CALL} edits for a call is reached." if reached else None
