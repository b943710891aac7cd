"""Starting the workflow, at most once for each ID."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from cachetools import TTLCache
from pydantic import BaseModel, TypeAdapter, ValidationError
from temporalio.client import Client
from temporalio.common import SearchAttributePair, TypedSearchAttributes, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from toolbridge.errors import ToolbridgeError
from toolbridge.files.file import File
from toolbridge.records import limits, names
from toolbridge.records.base import explain
from toolbridge.records.files import FileRef, FileUser
from toolbridge.records.people import Name
from toolbridge.records.runs import About, ChatMessage, Start
from toolbridge.records.tenants import own_id, tenant_of, under
from toolbridge.settings import Settings
from toolbridge.store.files import save_files
from toolbridge.store.objects import Store
from toolbridge.temporal.attributes import ensure_attributes, is_unregistered
from toolbridge.temporal.labels import run_summary
from toolbridge.temporal.priorities import priority_of
from toolbridge.temporal.search import Index
from toolbridge.workflows.run.visibility import AGENT, INDEX

FILES_ONLY = "[See the files.]"

R = TypeVar("R", bound=BaseModel)
_NAME: TypeAdapter[str] = TypeAdapter(Name)
# Finding out takes several visibility calls, which are too scarce to spend on every start.
_without_index: TTLCache[tuple[str, str], bool] = TTLCache(maxsize=100, ttl=60)


def checked(kind: type[R], /, **fields: object) -> R:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise ToolbridgeError(explain(error)) from None


def checked_id(id: str | None, prefix: str) -> str:
    if id is None:
        return f"{prefix}-{uuid.uuid4().hex[:12]}"
    if not (isinstance(id, str) and id.isprintable() and 0 < len(id.encode()) <= limits.ID_BYTES):
        raise ToolbridgeError(f"A run's ID is printable text of 1 to {limits.ID_BYTES} bytes.")
    return id


def workflow_id(tenant: str | None, id: str | None, prefix: str) -> str:
    """With no tenant, an ID that names one reaches that tenant's run."""
    own = own_id(id) if isinstance(id, str) and tenant in (None, tenant_of(id)) else id
    return under(tenant or tenant_of(id or ""), checked_id(own, prefix))


def checked_by(by: str | None) -> str | None:
    try:
        return None if by is None else _NAME.validate_python(by)
    except ValidationError as error:
        raise ToolbridgeError(f"by: {explain(error)}") from None


async def message_with(
    temporal: Client,
    settings: Settings,
    id: str,
    context: Mapping[str, Any],
    text: str,
    files: Sequence[File] | None,
) -> tuple[str, list[FileRef] | None]:
    """Save the files. A photo can come with no words, and vendors want some."""
    if not files:
        return text, None
    store = Store(settings.store, temporal.data_converter.payload_codec)
    refs = await save_files(store.for_run(id, checked(FileUser, context=context).context), files)
    return FILES_ONLY if isinstance(text, str) and not text.strip() else text, refs


def start_of(priority: object = "live", **fields: object) -> Start:
    return checked(Start, format=names.FORMAT, priority=None if priority == "live" else priority, **fields)


async def start(
    temporal: Client,
    queue: str,
    id: str,
    given: Start,
    say: ChatMessage | None = None,
    *,
    again: bool = False,
) -> bool:
    """False if any run has the ID. With `say` only an ended run counts, and with `again` only an open one."""
    about = About.of(given)

    async def attempt(*, indexed: bool) -> None:
        attributes: list[SearchAttributePair[Any]] = [SearchAttributePair(AGENT, given.agent)]
        if indexed:
            index = Index(temporal.data_converter.payload_codec)
            attributes.append(SearchAttributePair(INDEX, index.of(given.context)))
        await temporal.start_workflow(
            names.WORKFLOW,
            given,
            id=id,
            task_queue=queue,
            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE
            if again
            else WorkflowIDReusePolicy.REJECT_DUPLICATE,
            memo={names.ABOUT_MEMO: about},
            search_attributes=TypedSearchAttributes(attributes),
            static_summary=run_summary(about),
            priority=priority_of(id, given),
            start_signal=names.SAY if say else None,
            start_signal_args=[say] if say else [],
        )

    namespace = temporal.service_client.config.target_host, temporal.namespace
    try:
        try:
            await attempt(indexed=namespace not in _without_index)
        except RPCError as error:
            if not is_unregistered(error):
                raise
            if not await ensure_attributes(temporal):
                _without_index[namespace] = True
            await attempt(indexed=namespace not in _without_index)
    except WorkflowAlreadyStartedError:
        return False
    return True
