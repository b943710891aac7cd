"""What really happened, written down outside the workflows. Each `at` is a place in one sequence."""

import itertools
import math
import re
import time
from dataclasses import dataclass, field

CARD = "4111111111111111"
"""It is in all that customers, the bank and people write, so that a guard has something to mask."""


@dataclass(eq=False)
class Message:
    """A user's message or a sub-agent's task, with the turns that the model plays for it."""

    id: str
    root: str
    """The run that the user wrote to."""
    customer: str
    at: int
    fates: list = field(default_factory=list)
    """What the bank does with its next attempts. After those it pays."""
    turns: list = field(default_factory=list)
    script: object = None
    """It gives the turns for a message, so that another can have the same."""
    parent: "Message | None" = None
    accepted_at: float = math.inf

    @property
    def text(self):
        """A task is the model's own writing, so it cannot hold what a guard kept from that model."""
        return f"{self.id} Refund it." if self.parent else f"{self.id} My card is {CARD}."

    @property
    def original(self):
        return self.parent.original if self.parent else self


@dataclass(eq=False)
class Attempt:
    """One time that the tool ran."""

    at: int
    app: object
    """The declarations that its worker had."""
    ctx: object
    message: Message
    order: str
    cents: int
    preview: str
    """What a reviewer would have been shown at that moment."""
    state: str = "nothing"
    """Or `pending`, `paid`, `failed`, or `returned` if it was paid and the bank then sent it back."""
    answer: object = None
    """What the bank gives again for the same idempotency key."""
    failed_at: float = math.inf
    time: float = field(default_factory=lambda: time.time())

    @property
    def call(self):
        return self.ctx.workflow_id, self.ctx.call_id

    @property
    def key(self):
        return self.ctx.tenant, self.order

    @property
    def args(self):
        return {"order": self.order, "cents": self.cents}

    @property
    def receipt(self):
        return f"Receipt R{self.at} for card {CARD}."

    def __str__(self):
        return f"R{self.at} ({self.cents} for {self.order}, by {self.ctx.workflow_id})"


@dataclass
class Told:
    """A call's result, as a model read it."""

    at: int
    message: Message
    call_id: str
    tool: str
    args: dict
    text: str
    is_error: bool


@dataclass
class Vote:
    """An approval, from the moment that its sender began to send it."""

    at: int
    by: str
    request: object
    args: dict
    preview: str | None
    """`None` for an edit that was approved unread."""
    time: float = field(default_factory=lambda: time.time())

    @property
    def call(self):
        return self.request.workflow_id, self.request.call_id


@dataclass
class Intervention:
    """A cancel, an interrupt, a termination or a reset."""

    kind: str
    workflow_id: str
    began_at: int
    at: float = math.inf
    """When Temporal had it."""

    def covers(self, attempt):
        return self.workflow_id in (attempt.ctx.workflow_id, attempt.message.root)


class Ledger:
    def __init__(self):
        self.tick = itertools.count(1).__next__
        self.messages, self.attempts, self.told, self.votes, self.interventions = {}, [], [], [], []
        self.read = set()
        """Each text that a model was given, with its agent."""
        self.views = []
        """For each model turn: when it was, the message that it answered, and all the texts that it had."""
        self.calm_at = []
        """When a worker was up and had nothing left to do."""

    def add_message(self, root, customer, **fields):
        message = Message(f"m{len(self.messages) + 1}", root, customer, self.tick(), **fields)
        self.messages[message.id] = message
        return message

    def message_in(self, text):
        return self.messages[text.split()[0]]

    @property
    def payments(self):
        return [attempt for attempt in self.attempts if attempt.state in ("paid", "returned")]

    def receipts_in(self, text):
        numbers = set(map(int, re.findall(r"Receipt R(\d+)", text)))
        return [attempt for attempt in self.attempts if attempt.at in numbers]

    def suffered(self, attempt, *kinds):
        return [each for each in self.interventions if each.kind in kinds and each.covers(attempt)]
