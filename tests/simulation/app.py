"""The application under simulation: agents that refund orders, a model that follows scripts, and a bank."""

import json
from datetime import timedelta
from functools import partial

from toolbridge import Agent, Approval, ToolContext, tool
from toolbridge.testing import ScriptedModel

from .ledger import Attempt, Told


class App:
    """One deploy's declarations. Each feature's `declare` changes them before `agents` is called."""

    def __init__(self, world, changes):
        self.world, self.ledger, self.changes = world, world.ledger, frozenset(changes)
        self.settings = {}
        self.refund = {"timeout": timedelta(minutes=1)}
        """The tool's options."""
        self.approval = {}
        """The options of its `Approval`. With none, it has no gate."""
        self.agent_options = {"support": {}}
        """For each agent that users write to."""
        self.tools = []
        """For each further tool of those agents, a function of the refund tool that gives it."""
        self.helpers = []
        """Agents that are served, and that no user writes to."""
        self.model = lambda script: script
        """What an agent's model is made of its script."""
        self.budgets = []
        self.returns = str
        self.preview = lambda args, ctx: f"Refund {args.cents} for {args.order}."
        self.quorum = lambda args, ctx: 0
        self.pay = _pay
        """What the bank does with an attempt that it accepts. It gives the tool's result."""

    def agents(self):
        refund = self._refund_tool()
        tools = [refund, *filter(None, (make(refund) for make in self.tools))]
        agents = [self.agent(name, tools, **options) for name, options in self.agent_options.items()]
        return agents + self.helpers

    def agent(self, name, tools, **options):
        model = self.model(ScriptedModel(partial(_next_turn, self.ledger, name)))
        return Agent(name, model, tools=tools, budgets=self.budgets, **options)

    def _refund_tool(self):
        async def refund(order: str, cents: int, ctx: ToolContext):
            return await self._attempt(order, cents, ctx)

        async def refund_with_note(order: str, cents: int, ctx: ToolContext, note: str = ""):
            return await self._attempt(order, cents, ctx)

        function = refund_with_note if "a new parameter" in self.changes else refund
        function.__annotations__["return"] = self.returns
        gate = Approval(preview=self.preview, quorum=self.quorum, **self.approval) if self.approval else None
        return tool(name="refund", description="Refund an order.", approval=gate, **self.refund)(function)

    async def _attempt(self, order, cents, ctx):
        message = self.ledger.message_in(ctx.prompt)
        attempt = Attempt(self.ledger.tick(), self, ctx, message, order, cents, preview="")
        attempt.preview = self.preview(attempt, ctx)
        self.ledger.attempts.append(attempt)
        fate = message.fates.pop(0) if message.fates else "pays"
        self.world.tell(f"  the tool runs for {message.id}, and the bank {fate}: {attempt}")
        return await self.world.offered("fates")[fate](attempt)


def _pay(attempt):
    attempt.state = "paid"
    return attempt.receipt


def _next_turn(ledger, agent, messages):
    """It plays the latest message's turns, and then repeats what its calls gave."""
    ledger.read.update((agent, each.text) for each in messages)
    message, calls, turns, results = None, {}, 0, []
    for each in messages:
        if each.role == "user" and each.text.split()[0] in ledger.messages:
            message, turns, results = ledger.message_in(each.text), 0, []
        elif each.role == "assistant":
            calls, turns = {call.id: call for call in each.calls}, turns + 1
        elif each.role == "tool":
            results.append(each.text)
            _note(ledger, message, calls[each.call_id], each)
    ledger.views.append((ledger.tick(), message, [each.text for each in messages]))
    return message.turns[turns] if turns < len(message.turns) else " ".join(["Done.", *results])


def _note(ledger, message, call, result):
    if not any(
        (told.message, told.call_id, told.text) == (message, call.id, result.text) for told in ledger.told
    ):
        args = json.loads(call.arguments)
        ledger.told.append(
            Told(ledger.tick(), message, call.id, call.name, args, result.text, result.is_error)
        )
