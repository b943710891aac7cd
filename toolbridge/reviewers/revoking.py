"""Telling Temporal whom the reviewers file has revoked, so that their votes stop counting."""

from cachetools import TTLCache

from toolbridge.client.availability import explained
from toolbridge.client.client import Client
from toolbridge.client.decisions import void_votes
from toolbridge.client.reading.watch import snapshot
from toolbridge.client.search.listing import readable_part
from toolbridge.records.people import person
from toolbridge.temporal.revocations import Revocations

from .accounts import Reviewers

_published: TTLCache[tuple[object, ...], bool] = TTLCache(maxsize=100_000, ttl=3600)


async def publish_revocations(client: Client, reviewers: Reviewers) -> None:
    """Whatever takes votes calls this first, in case Temporal was away when someone was revoked."""
    temporal, prefix = client.temporal, client.settings.queue_prefix
    where = temporal.service_client.config.target_host, temporal.namespace, prefix
    with explained(temporal):
        for name, revocation in reviewers.revoked().items():
            if (key := (*where, name, revocation.changed_at)) not in _published:
                await Revocations(temporal, prefix).publish(name, revocation)
                _published[key] = True


async def void_open_votes(client: Client, name: str) -> int:
    """Gives how many requests they had voted on. One that this misses is caught at its next vote."""
    requests, _ = await readable_part(client.pending())
    voted = [request for request in requests if person(name) in map(person, request.votes)]
    revocations = Revocations(client.temporal, client.settings.queue_prefix)
    with explained(client.temporal):
        for workflow_id in {request.workflow_id for request in voted}:
            await void_votes(await snapshot(client.temporal, workflow_id), revocations, [name])
    return len(voted)
