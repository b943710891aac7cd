"""Decisions are signed, and the archive must verify."""

from tests.simulation.feature import Feature, check
from toolbridge.audit.verifying import SOUND, verification_of
from toolbridge.signing import new_pair

_PRIVATE, _PUBLIC = new_pair()


class Signing(Feature):
    chance = 0.15
    needs = ("approvals",)

    def declare(self, app):
        app.settings |= {"signing_key": _PRIVATE, "trusted_keys": _PUBLIC}

    @check
    async def the_archive_verifies(self):
        client = self.world.client
        async for record in client.audit():
            if (proof := verification_of(record, client.settings.trusted_keys)) not in SOUND:
                yield f"The record of {record.call.title} in {record.run.workflow_id} is {proof}."
