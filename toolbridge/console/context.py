"""What every route works with."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request

from toolbridge.client import listing
from toolbridge.client.client import Client
from toolbridge.client.rpc import explained
from toolbridge.client.watch import snapshot
from toolbridge.records.runs import Summary

from .access import Access


@dataclass(frozen=True)
class Site:
    client: Client
    access: Access
    agents: Sequence[str]
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    async def known_agents(self) -> list[str]:
        recent = await self.client.runs(limit=100)
        return sorted({*self.agents, *(run.agent for run in recent if run.agent)})

    async def summary(self, id: str) -> Summary:
        """Unlike a run's status, this asks no worker."""
        temporal = self.client.temporal
        with explained(temporal, id):
            seen = await snapshot(temporal, self.client.run(id).id)
            return await listing.summary(temporal, seen.description.raw_info)


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


Here = Annotated[Site, Depends(_site)]
