"""People look in the bank for a call in doubt, and say truly what they find."""

from tests.simulation.feature import Feature, step
from toolbridge.records.tenants import tenant_of

from .sagas import made_by

_PEOPLE = ("ann", "bob", "cyd")
_TOOLS = ("refund", "clerk", "reader")


class Doubts(Feature):
    chance = 1

    def _answerable(self):
        """Nobody can say what came of a transfer that is still on its way."""
        doubts = [each for each in self.world.requests("in_doubt") if each.tool in _TOOLS]
        return [doubt for doubt in doubts if all(each.state != "pending" for each in self._sought(doubt))]

    def _sought(self, request):
        shop = tenant_of(request.workflow_id)
        attempts = [each for each in self.ledger.attempts if each.ctx.tenant == shop]
        if request.tool != "refund":
            return [each for each in attempts if each.message.text == request.args["task"]]
        if "key" in self.world.app.refund:
            return [each for each in attempts if each.args.items() <= request.args.items()]
        if ".undo-" in request.workflow_id:
            return made_by(request, attempts)
        return [each for each in attempts if each.call == (request.workflow_id, request.call_id)]

    def _resolve(self, request):
        paid = next((each for each in self._sought(request) if each.state == "paid"), None)
        by = next(name for name in _PEOPLE if name not in request.votes)
        answer = {"happened": bool(paid), "result": paid and paid.receipt}
        self.world.send(
            f"{by} finds {paid or 'nothing'} for {request.args} in {request.workflow_id}",
            self.world.client.run(request.workflow_id).resolve(
                request.id, by=by, groups=["finance"], **answer
            ),
        )

    @step(6)
    async def resolve(self):
        self._resolve(self.world.pick_one("request", self._answerable()))

    async def wind_down(self):
        for request in self._answerable()[:1]:
            self._resolve(request)
