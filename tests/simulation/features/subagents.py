"""The model may hand a refund to a clerk, which is a sub-agent."""

from typing import ClassVar

from tests.simulation.feature import Feature, check
from toolbridge.testing import call


class Subagents(Feature):
    changes = ("no clerk", "a gated clerk")

    def declare(self, app):
        def clerk_tool(refund):
            app.helpers.append(clerk := app.agent("clerk", [refund]))  # open children outlive the tool
            gated = "a gated clerk" in app.changes and bool(app.approval)
            return None if "no clerk" in app.changes else clerk.as_tool(approval=gated)

        app.tools.append(clerk_tool)

    def _task(self, message, *turns):
        task = self.ledger.add_message(message.root, message.customer, parent=message)
        task.turns, task.fates = list(turns), message.fates
        return call("clerk", task=task.text)

    scripts: ClassVar = {
        "delegates": lambda self, message, refund: [[self._task(message, [refund])]],
        "delegates, then asks": lambda self, message, refund: [[self._task(message, [refund])], [refund]],
        "delegates and asks": lambda self, message, refund: [[self._task(message, [refund]), refund]],
        "delegates two orders": lambda self, message, refund: [
            [self._task(message, [refund], [call("refund", order="B", cents=50)])]
        ],
    }

    def __init__(self, world):
        super().__init__(world)
        self._mismatches = []

    def observe(self):
        statuses = self.world.statuses
        if any(each.kind == "reset" for each in self.ledger.interventions):
            return
        for id, child in statuses.items():
            if parent := statuses.get(child.parent):
                shown = [request.id for request in parent.requests if request.workflow_id == id]
                if shown != [request.id for request in child.requests]:
                    self._mismatches.append(f"{parent.id} shows other requests than {id} has.")
                if parent.backlog.messages and child.requests and not child.backlog.messages:
                    self._mismatches.append(f"{id} does not warn of the messages that wait in {parent.id}.")

    @check
    async def a_tree_shows_one_state(self):
        for mismatch in self._mismatches[:1]:
            yield mismatch
