"""The last look at who approved a call, which holds however their votes were sent."""

from temporalio import activity

from toolbridge.records.tasks import Grant
from toolbridge.temporal.revocations import Revocations


async def revoked_approvers(grant: Grant, queue_prefix: str) -> list[str]:
    revocations, revoked = Revocations(activity.client(), queue_prefix), []
    for name in grant.by:
        revocation, vote = await revocations.of(name), grant.vote_of(name)
        if revocation and revocation.voids(vote.sent_at if vote else None):
            revoked.append(name)
    return revoked
