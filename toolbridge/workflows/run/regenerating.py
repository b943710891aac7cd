"""Answering a message again. The conversation keeps the first answer, and no effect is repeated."""

from itertools import dropwhile, takewhile

from toolbridge.records.calls import Plan
from toolbridge.records.messages import UserMessage
from toolbridge.records.runs import ChatMessage
from toolbridge.records.turns import Turn

from .state import Exchange, State

_AGAIN = (
    "The user sends an earlier message again, perhaps edited, and wants a new answer to it. "
    "They no longer see what followed it. What was done since then stays done."
)
_ONLY_READS = " Tools with effects are off for this answer, so say what was done."
_REFUSED = Plan(
    problem="Not run: no effect can happen while a message is answered again. "
    "What was done before stays done. If the user wants more, they must ask in a new message."
)


def begin(state: State, exchange: Exchange, say: ChatMessage) -> UserMessage:
    """Gives what to tell the model. Effects are off if any was asked for since the message it replaces."""
    since = dropwhile(lambda id: id != say.replaces, state.receipts)
    receipts = [state.receipts[id] for id in takewhile(lambda id: id != say.id, since)]
    exchange.reads_only = not (receipts and all(each.inert or each.refusal for each in receipts)) or None
    return UserMessage(text=_AGAIN + (_ONLY_READS if exchange.reads_only else ""), notice=True)


def check_effects(exchange: Exchange, turn: Turn) -> None:
    for place, plan in enumerate(turn.plans):
        if plan.policy and plan.policy.effect != "read":
            exchange.inert = None
            if exchange.reads_only:
                turn.plans[place] = _REFUSED
