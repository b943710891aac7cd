"""What can be done across runs."""

from collections.abc import AsyncIterator, Mapping, Sequence
from copy import copy
from datetime import date, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import quote

import temporalio.client

from toolbridge.activities.runtime.quotas import quota_uses
from toolbridge.activities.tools.pauses import PauseReader
from toolbridge.audit.archive import Archive, AuditFilter
from toolbridge.errors import ToolbridgeError
from toolbridge.files.file import File
from toolbridge.records import names
from toolbridge.records.audit import AuditRecord
from toolbridge.records.decisions import Request, RequestKind
from toolbridge.records.erasure import Erasure
from toolbridge.records.keys import HeldKey
from toolbridge.records.pauses import NO_TENANT, Pause
from toolbridge.records.quotas import QuotaUse
from toolbridge.records.runs import IDLE_TIMEOUT, About, RunPriority
from toolbridge.records.status import RunState, Summary
from toolbridge.records.tenants import EVERYONE, Reach, checked_tenant
from toolbridge.settings import Settings
from toolbridge.store.objects import Store

from . import erasing, keys, pausing, starting
from .availability import explained, no_such_run
from .chat import Chat
from .reading.watch import snapshot
from .run import Run
from .search import inbox, listing
from .search.filters import SCAN, EndingSought, RequestFilter, RunFilter
from .search.keys import KeyFilter, KeyState, find_keys, list_keys
from .search.runs import find_runs

DEFAULT_ADDRESS = "127.0.0.1:7233"


class Client:
    """Made by `connect()`."""

    def __init__(self, temporal: temporalio.client.Client, settings: Settings) -> None:
        self.temporal = temporal
        self.settings = settings
        self.home: str | None = None
        """The tenant of the runs that it starts."""
        self.reach = EVERYONE

    def tenant(self, name: str) -> "Client":
        """A client that reaches only this tenant's runs, keys, files, records and costs."""
        try:
            checked_tenant(name)
        except ValueError as error:
            raise ToolbridgeError(str(error)) from None
        if not self.reach.has(name):
            raise ToolbridgeError(f"This client does not reach the tenant {name!r}.")
        return confined(self, Reach.of([name]))

    def _id(self, id: str | None, prefix: str) -> str:
        """Every run that this client names passes here."""
        whole = starting.workflow_id(self.home if id else self._only_tenant(), id, prefix)
        if not self.reach.has_run(whole):
            raise no_such_run(whole)
        return whole

    def _only_tenant(self) -> str | None:
        """For what is done to one tenant, and must not fall on all."""
        if not self.reach.has(self.home):
            raise ToolbridgeError(f"Say which tenant this is for: {', '.join(self.reach.named)}.")
        return self.home

    def _paused_tenant(self) -> str | None:
        """Only the operator pauses all tenants."""
        return None if self.reach == EVERYONE else self._only_tenant() or NO_TENANT

    async def start(
        self,
        agent: str,
        prompt: str,
        *,
        id: str | None = None,
        context: Mapping[str, Any] | None = None,
        by: str | None = None,
        max_cost: Decimal | float | str | None = None,
        files: Sequence[File] | None = None,
        priority: RunPriority = "live",
    ) -> Run:
        """Starting an `id` again returns the same run, open or closed; with other input it is an error.

        `by` names who starts it. `max_cost` can only lower the agent's. A `batch` run yields to live ones.
        """
        id, context = self._id(id, "run"), dict(context or {})
        prompt, refs = await starting.message_with(self.temporal, self.settings, id, context, prompt, files)
        given = starting.start_of(
            priority=priority,
            agent=agent,
            by=by,
            prompt=prompt,
            context=context,
            max_cost=max_cost,
            files=refs,
        )
        with explained(self.temporal, id):
            if not await starting.start(self.temporal, self.settings.task_queue, id, given):
                existing = (await snapshot(self.temporal, id)).description.raw_info
                about = await listing.memo(self.temporal, existing.memo, names.ABOUT_MEMO, About)
                if about is None or about.fingerprint != About.of(given).fingerprint:
                    raise ToolbridgeError(
                        f"The run {id!r} exists, with another agent, prompt, context, files or max_cost."
                    )
        return self.run(id)

    def run(self, id: str) -> Run:
        return Run(self.temporal, self._id(id, "run"), self.settings)

    def chat(
        self,
        agent: str,
        *,
        id: str | None = None,
        context: Mapping[str, Any] | None = None,
        idle_timeout: timedelta = IDLE_TIMEOUT,
        history: Sequence[Mapping[str, str]] | None = None,
        by: str | None = None,
        max_cost: Decimal | float | str | None = None,
        priority: RunPriority = "live",
    ) -> Chat:
        """A new chat, or the one with this `id`. It closes after `idle_timeout` without a message.

        A new one begins with `history`, a list of `{"role": "user" or "assistant", "content": text}`.
        """
        given = starting.start_of(
            priority=priority,
            by=by,
            agent=agent,
            context=dict(context or {}),
            idle_timeout=idle_timeout,
            history=history or None,
            max_cost=max_cost,
        )
        id = self._id(id, "chat")
        return Chat(
            self.temporal,
            id,
            self.settings.task_queue,
            given,
            settings=self.settings,
            check_context=context is not None,
        )

    async def pending(
        self,
        *,
        search: str | None = None,
        context: Mapping[str, Any] | None = None,
        agent: str | None = None,
        tool: str | None = None,
        kind: RequestKind | None = None,
        since: date | None = None,
        until: date | None = None,
        after: Request | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Request]:
        """Open requests across runs: calls in doubt, then the soonest to expire. It can lag by a second.

        For the next page, give the last request of this one as `after`.
        """
        chosen = {"agent": agent, "tool": tool, "kind": kind, "since": since, "until": until}
        wanted = starting.checked(RequestFilter, search=search, context=context, **chosen)
        with explained(self.temporal):
            return await inbox.pending(
                self.temporal, self.reach, wanted, inbox.position(after) if after else "", limit, offset
            )

    async def handoffs(self) -> list[Summary]:
        """The chats that wait for a person, the oldest first, and then those that a person has.

        Each has a `takeover`, unless it is `unreadable`. It can lag by a second.
        """
        with explained(self.temporal):
            return await inbox.handoffs(self.temporal, self.reach)

    async def runs(
        self,
        *,
        search: str | None = None,
        context: Mapping[str, Any] | None = None,
        agent: str | None = None,
        tool: str | None = None,
        state: RunState | None = None,
        ending: EndingSought | None = None,
        since: date | None = None,
        until: date | None = None,
        limit: int = 50,
        offset: int = 0,
        scan: int = SCAN,
    ) -> listing.Found[Summary]:
        """Open runs, then the most recently ended.

        `search` looks for parts of values in the first `scan` runs, and for whole values in all. The list's
        `caveat` says where it could not look.
        """
        chosen = {
            "agent": agent,
            "tool": tool,
            "state": state,
            "ending": ending,
            "since": since,
            "until": until,
        }
        wanted = starting.checked(RunFilter, search=search, context=context, scan=scan, **chosen)
        with explained(self.temporal):
            return await find_runs(self.temporal, self.reach, wanted, limit, offset)

    async def costs(self, *, since: date | None = None, until: date | None = None) -> listing.Costs:
        """Totals by UTC day, agent and model, over the runs that Temporal retains."""
        with explained(self.temporal):
            return await listing.costs(self.temporal, self.reach, since, until)

    def audit(
        self,
        *,
        search: str | None = None,
        tool: str | None = None,
        person: str | None = None,
        approved_by: str | None = None,
        context: Mapping[str, Any] | None = None,
        since: date | None = None,
        until: date | None = None,
    ) -> AsyncIterator[AuditRecord]:
        """The archive's records, oldest first. It reads TOOLBRIDGE_STORE, and asks Temporal nothing."""
        wanted = starting.checked(
            AuditFilter,
            search=search,
            tool=tool,
            person=person,
            approved_by=approved_by,
            context=context,
            since=since,
            until=until,
        )
        return Archive(
            Store(self.settings.store, self.temporal.data_converter.payload_codec), self.reach
        ).read(wanted)

    async def keys(
        self,
        *,
        search: str | None = None,
        tool: str | None = None,
        state: KeyState | None = None,
        limit: int = 50,
        offset: int = 0,
        scan: int = SCAN,
    ) -> listing.Found[HeldKey]:
        """The keys that are held, the newest first. The list's `caveat` says where it could not look."""
        wanted = starting.checked(KeyFilter, search=search, tool=tool, state=state, scan=scan)
        with explained(self.temporal):
            listed = await list_keys(self.temporal, self.settings, self.reach, scan)
            return await find_keys(self.temporal, self.settings, self.reach, wanted, listed, limit, offset)

    async def key(self, tool: str, key: object) -> HeldKey:
        """What holds a remembered key. `key` is what the tool's own `key` returns."""
        return await keys.show(self.temporal, self.settings, self.reach, self.home, tool, key)

    async def forget(
        self, tool: str, key: object, *, by: str, reason: str, held_by: str | None = None
    ) -> HeldKey:
        """Free a key, so that its effect can happen again, under a new idempotency key.

        With `held_by`, the run that the person saw holding it, it is refused if another holds it now.
        """
        return await keys.forget(
            self.temporal,
            self.settings,
            self.reach,
            self.home,
            tool,
            key,
            by=by,
            reason=reason,
            held_by=held_by,
        )

    async def erase(
        self, *, context: Mapping[str, Any], by: str, reason: str, audit: bool = False, dry_run: bool = False
    ) -> Erasure:
        """Remove the runs with these values in their context, their files and what is kept with their keys.

        With `audit`, their archived calls are stripped too. With `dry_run`, it only says what would go.
        It covers this client's tenant alone or, with none, the runs that have none.
        """
        order = {"tenant": self._only_tenant(), "by": by, "reason": reason, "audit": audit}
        with explained(self.temporal):
            return await erasing.erase(self.temporal, self.settings, context, dry_run=dry_run, **order)

    async def pause(
        self, *, tool: str | None = None, agent: str | None = None, by: str, reason: str
    ) -> Pause:
        """Once it returns, calls of that tool or agent wait. With neither, every effect does."""
        target = {"tool": tool, "agent": agent, "tenant": self._paused_tenant()}
        with explained(self.temporal):
            return await pausing.pause(self.temporal, self.settings, **target, by=by, reason=reason)

    async def resume(
        self, *, tool: str | None = None, agent: str | None = None, by: str, reason: str = ""
    ) -> None:
        """Lift the pause that was made with the same `tool` and `agent`."""
        target = {"tool": tool, "agent": agent, "tenant": self._paused_tenant()}
        with explained(self.temporal):
            await pausing.resume(self.temporal, self.settings, **target, by=by, reason=reason)

    async def pauses(self) -> list[Pause]:
        """Those in force. A tenant's client also lists those that hold for all tenants."""
        with explained(self.temporal):
            active = (await PauseReader(self.temporal, self.settings).read()).active
        return [pause for pause in active if pause.tenant is None or self.reach.has(pause.tenant or None)]

    async def limits(self) -> list[QuotaUse]:
        """Each limit and budget that has something used or reserved in its window. It can lag by a second."""
        with explained(self.temporal):
            uses = await quota_uses(self.temporal, self.settings)
        # One that is shared shows what other tenants have used.
        return [use for use in uses if (self.reach == EVERYONE if use.shared else self.reach.has(use.tenant))]

    def link(self, id: str) -> str | None:
        """The run's page in the Temporal UI, if it is known where that is."""
        is_default = self.temporal.service_client.config.target_host in (DEFAULT_ADDRESS, "localhost:7233")
        ui = self.settings.ui_url or ("http://127.0.0.1:8233" if is_default else None)
        # A browser reads these two as steps along a path, however they are escaped.
        page = "?query=" + quote(f'WorkflowId="{id}"') if id in (".", "..") else "/" + quote(id, safe="")
        return ui and f"{ui.rstrip('/')}/namespaces/{self.temporal.namespace}/workflows{page}"


def confined(client: Client, reach: Reach) -> Client:
    """The boundary. Whatever serves a tenant or a person works through the client that this gives."""
    narrower = copy(client)
    narrower.reach = (
        reach if client.reach == EVERYONE else Reach.of(filter(reach.has, client.reach.tenants or ()))
    )
    narrower.home = narrower.reach.named[0] if len(narrower.reach.named) == 1 else None
    return narrower
