"""What every route works with."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request

from toolbridge.client.client import Client
from toolbridge.reviewers.reader import Reader
from toolbridge.store.objects import Store

from .auth.access import Access


@dataclass(frozen=True)
class Site:
    client: Client
    reader: Reader
    access: Access
    agents: Sequence[str]
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    def store(self) -> Store:
        return Store(self.client.settings.store, self.client.temporal.data_converter.payload_codec)

    async def known_agents(self) -> list[str]:
        return sorted({*self.agents, *await self.reader.offered("agent")})


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _run_id(id: str, request: Request) -> str:
    """An ID can hold slashes, so it comes last in a path. No path can hold `..`, which goes in `?id=`."""
    return id or request.query_params.get("id", "")


Here = Annotated[Site, Depends(_site)]
RunId = Annotated[str, Depends(_run_id)]
