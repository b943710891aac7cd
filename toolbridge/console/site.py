"""What every route works with."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from fastapi import Depends, Query, Request

from toolbridge.audit.archive import Archive
from toolbridge.client.client import Client, confined
from toolbridge.records.tenants import Reach, prefix_of
from toolbridge.reviewers.reader import Reader
from toolbridge.store.files import load_file
from toolbridge.store.objects import Store

from .auth.access import Access


@dataclass(frozen=True)
class Site:
    client: Client
    reader: Reader
    access: Access
    agents: Sequence[str]
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    def through(self, client: Client) -> "Site":
        return replace(self, client=client, reader=self.reader.through(client))

    def archive(self) -> Archive:
        return Archive(self._store(), self.client.reach)

    async def file(self, digest: str) -> bytes | None:
        home = self.client.home
        return (
            await load_file(self._store().for_run(prefix_of(home)), digest)
            if self.client.reach.has(home)
            else None
        )

    def _store(self) -> Store:
        return Store(self.client.settings.store, self.client.temporal.data_converter.payload_codec)

    async def known_agents(self) -> list[str]:
        return sorted({*self.agents, *await self.reader.offered("agent")})


async def _site(
    request: Request, tenant: Annotated[str, Query(description="One of the tenants that you reach.")] = ""
) -> Site:
    """A route gets no other client than this, which reaches only what the person does."""
    site: Site = request.app.state.site
    person = request.state.person
    client = confined(site.client, person.reach if person else Reach.of([]))
    if tenant := tenant.strip():
        client = client.tenant(tenant)
    return site.through(client)


Here = Annotated[Site, Depends(_site)]


async def _run_id(site: Here, id: str, request: Request) -> str:
    """An ID can hold slashes, so it comes last in a path. No path can hold `..`, which goes in `?id=`."""
    return site.client.run(id or request.query_params.get("id", "")).id


RunId = Annotated[str, Depends(_run_id)]
