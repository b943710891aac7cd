"""What the store has of a customer: their files, what is kept for undoing their calls, and their records."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from temporalio.client import Client

from toolbridge.audit import undoable
from toolbridge.audit.archive import Archive
from toolbridge.errors import StoreFailed, UnreadableRun
from toolbridge.records.audit import AuditRecord
from toolbridge.records.base import Record, Unreadable, read
from toolbridge.records.erasure import ERASED, Kept
from toolbridge.records.files import FileUser
from toolbridge.records.undo import UndoTarget
from toolbridge.settings import Settings
from toolbridge.store.files import files_folder
from toolbridge.store.objects import Store, fingerprint
from toolbridge.temporal.presence import offered

from .runs import CustomersRuns

_LAST_REVISION = 999
R = TypeVar("R", bound=Record)
_AT_ONCE = 64
_EARLIER = "An earlier release saved it, and did not note who else sent the same bytes. Delete it yourself."


class CustomersStore:
    def __init__(self, temporal: Client, settings: Settings, runs: CustomersRuns) -> None:
        self._temporal, self._settings, self._runs, self._report = temporal, settings, runs, runs.report
        self._records: dict[str, AuditRecord] = {}
        """By name, with every revision."""

    @property
    def _store(self) -> Store:
        return Store(self._settings.store, self._temporal.data_converter.payload_codec)

    async def find_records(self) -> None:
        """Even if they are to stay, since they name the runs that Temporal has forgotten."""
        if not self._settings.store:
            return
        runs, acts = self._runs, {}
        archive = Archive(self._store, runs.order.reach)
        async for name, record in archive.every_revision():
            if runs.order.covers(record.run.context):
                self._records[name] = record
            elif record.is_act and not (record.run.context or record.erased):  # a key was forgotten
                acts[name] = record
        runs.archived = {record.run.workflow_id for record in self._records.values()}
        theirs = runs.archived | runs.found.keys()
        self._records |= {name: act for name, act in acts.items() if act.run.workflow_id in theirs}
        if runs.order.audit:
            for name, _, why in (fault.partition(": ") for fault in archive.faults):
                self._keep(name, f"It may be theirs, and cannot be read here. {why}")

    async def erase(self) -> None:
        runs, settings = self._runs, self._settings
        stores = await offered(self._temporal, settings.task_queue, "store", now=True)
        if stores - {fingerprint(None), fingerprint(settings.store)}:
            self._keep("the workers' store", "They have another TOOLBRIDGE_STORE. Erase again with theirs.")
        if not settings.store:
            return
        await self._erase_files()
        for id in sorted((runs.archived | runs.found.keys()) - runs.kept):
            targets = await self._read(UndoTarget, await self._store.names(undoable.folder_of(id)))
            await self._remove(name for name, target in targets.items() if runs.order.covers(target.context))
        revisions: dict[str, list[str]] = defaultdict(list)
        for name, record in self._records.items():
            if record.run.workflow_id not in runs.kept:
                revisions[record.id].append(name)
                runs.archivals.add(record.workflow_id)
        for names in revisions.values() if runs.order.audit else ():
            self._report.records += await self._strip(names)

    async def _strip(self, names: list[str]) -> bool:
        try:
            if not self._report.dry_run:
                await Archive(self._store).add(_stripped(self._records[names[-1]]))
        except StoreFailed as error:
            self._keep(names[-1], str(error))
            return False
        return await self._remove(names)

    async def _erase_files(self) -> None:
        runs, folder = self._runs, files_folder(self._runs.order.tenant)
        notes = await self._store.names(f"{folder}/users")
        users, by_file = await self._read(FileUser, notes), defaultdict(set)
        for name in notes:
            by_file[name.split("/")[-2]].add(name)
        theirs = {
            name
            for name, user in users.items()
            if runs.order.covers(user.context) and user.workflow_id not in runs.kept
        }
        for digest, names in by_file.items():
            if not names & theirs:
                continue
            if not (others := names - theirs):
                if not await self._remove_file(f"{folder}/{digest}", f"{folder}/users/{digest}", names):
                    continue
            elif others == {f"{folder}/users/{digest}/earlier"}:
                self._keep(f"{folder}/{digest}", _EARLIER)
            else:
                self._report.shared_files += 1
            await self._remove(names & theirs)
        for digest in sorted(set().union(*(run.files for run in runs.found.values())) - by_file.keys()):
            if await self._store.has(f"{folder}/{digest}"):
                self._keep(f"{folder}/{digest}", _EARLIER)

    async def _remove_file(self, name: str, users: str, theirs: set[str]) -> bool:
        """False if it is still there. If someone sends the same bytes just now, they are put back."""
        store = self._store
        try:
            data = None if self._report.dry_run else await store.get(name)
        except UnreadableRun:
            data = None
        removed = await self._remove([name])
        if data is not None and set(await store.names(users)) - theirs:
            await store.put(name, data)
            self._report.shared_files += 1
            return True
        self._report.files += removed
        return removed or not await store.has(name)

    async def _read(self, kind: type[R], names: list[str]) -> dict[str, R]:
        found: dict[str, R] = {}

        async def get(name: str) -> None:
            try:
                if data := await self._store.get(name):
                    found[name] = read(kind, data)
            except (Unreadable, UnreadableRun) as cause:
                self._keep(name, f"It may be theirs, and cannot be read here. {cause}")

        for first in range(0, len(names), _AT_ONCE):
            await asyncio.gather(*map(get, names[first : first + _AT_ONCE]))
        return found

    async def _remove(self, names: Iterable[str]) -> bool:
        kept = len(self._report.kept)
        for name in () if self._report.dry_run else names:
            try:
                await self._store.purge(name)
            except StoreFailed as error:
                self._keep(name, str(error))
        return len(self._report.kept) == kept

    def _keep(self, what: str, why: str) -> None:
        self._report.kept.append(Kept(what=what, why=why))


def _stripped(record: AuditRecord) -> AuditRecord:
    """That the call was made, and who decided it. A new field of a record goes unless it is named here."""
    call = record.call
    facts = {"id", "tool", "step", "asked_by", "outcome", "approved_by", "started_at", "duration"}
    links = {"shared_from", "repeats", "child", "steps", "saga", "undoes"}
    decision = {"request_id", "action", "by", "groups", "happened", "sent_at"}
    left = call.model_dump(include=facts | links) | {
        "arguments": {},
        "result": ERASED,
        "attempts": [each.model_dump(include={"status", "started_at", "ended_at"}) for each in call.attempts],
        "findings": [
            each.model_dump(include={"status", "attempt"}) | {"contradicts": each.contradicts and ERASED}
            for each in call.findings
        ],
        "decisions": [
            each.model_dump(include={"status": True, "at": True, "decision": decision}) | {"message": ERASED}
            for each in call.decisions
        ],
    }
    run = record.run.model_dump(include={"workflow_id", "agent"}) | {"context": {}, "seal": ERASED}
    return AuditRecord.model_validate(
        record.model_dump(include={"ended_at", "parent", "effect", "may_repeat", "undoes"})
        | {"run": run, "call": left, "record_id": record.id, "revision": _LAST_REVISION, "erased": True}
    )
