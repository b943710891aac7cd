"""What a Temporal worker needs in order to serve one queue."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from temporalio.client import Client
from temporalio.worker import Interceptor

from toolbridge.activities.approval.notify import NotifyActivities
from toolbridge.activities.approval.review import ReviewActivities
from toolbridge.activities.archive import ArchiveActivities
from toolbridge.activities.model.reread import RereadActivities
from toolbridge.activities.model.screen import ScreenActivities
from toolbridge.activities.model.turn import ModelActivities
from toolbridge.activities.runtime.ancestors import check_halt_above
from toolbridge.activities.runtime.heartbeat import read_live_text
from toolbridge.activities.runtime.quotas import check_holders
from toolbridge.activities.runtime.registry import LookupActivities, Registry
from toolbridge.activities.tools.attempt import ToolActivities
from toolbridge.activities.tools.idempotency import KeyActivities
from toolbridge.activities.tools.late_results import Delivery
from toolbridge.activities.tools.limits import LimitActivities
from toolbridge.activities.tools.pauses import PauseReader, wake_paused
from toolbridge.activities.tools.planning import PlanActivities
from toolbridge.activities.tools.reconcile import ReconcileActivities
from toolbridge.activities.tools.results import ResultActivities
from toolbridge.activities.tools.undoing import UndoActivities
from toolbridge.errors import ToolbridgeError
from toolbridge.store.objects import NO_STORE, fingerprint
from toolbridge.telemetry import instruments
from toolbridge.telemetry.metrics import alarm_counter
from toolbridge.temporal.presence import announcing
from toolbridge.workflows.archive import Archival
from toolbridge.workflows.locks.key import KeyLock
from toolbridge.workflows.locks.pauses import PauseLog
from toolbridge.workflows.locks.quota import QuotaLock
from toolbridge.workflows.preview import EditPreview
from toolbridge.workflows.run.workflow import AgentRun

from . import deps
from .interceptors import GivingRules
from .production import require_safeguards
from .shares import Routing
from .slots import Admission

WORKFLOWS: list[type] = [AgentRun, Archival, EditPreview, KeyLock, PauseLog, QuotaLock]


class QueueWorker:
    """The workflows, activities and interceptors of the main queue, its calls queue or a tool's queue."""

    def __init__(self, temporal: Client, registry: Registry, queue: str) -> None:
        main = registry.settings.task_queue
        self.queue = queue
        self.declared_queue = main if queue == registry.calls_queue else queue
        """The name that settings and tools know it by."""
        require_safeguards(temporal.service_client.config.target_host, registry, self.declared_queue)
        self._temporal, self._registry = temporal, registry
        self._models = ModelActivities(registry) if queue == main else None
        self.workflows = WORKFLOWS if queue == main else []
        self._instruments = instruments(temporal, registry, queue)
        if not registry.settings.store and (giving := registry.tools_that_give_files(self.declared_queue)):
            raise ToolbridgeError(f"The tool {giving[0]!r} returns a File, and {NO_STORE}")
        self._delivery = Delivery(registry, alarm_counter(temporal, registry, "contradictions"))

    def interceptors(
        self, hosts: Sequence[Interceptor] = (), admission: Admission | None = None
    ) -> list[Interceptor]:
        """Ours, around those of the application whose worker it is."""
        ours = [GivingRules(self._registry.settings), Routing(self._registry.agents, admission)]
        return [self._delivery, *hosts, *ours, *self._instruments]

    @property
    def activities(self) -> list[Callable[..., Any]]:
        """The main queue has all that its calls queue has, since a run of format 1 sent it everything."""
        registry = self._registry
        pauses = PauseReader(self._temporal, registry.settings)
        tools = map(
            ToolActivities(registry, self._delivery, pauses).named, registry.tool_names(self.declared_queue)
        )
        served: list[Callable[..., Any]] = [*tools, ReconcileActivities(registry).reconcile]
        if self.declared_queue == registry.settings.task_queue:
            keys, results = KeyActivities(registry), ResultActivities(registry)
            served += [ReviewActivities(registry).review, NotifyActivities(registry).notify]
            served += [keys.change, keys.adopt, keys.owner_is_open]
            served += [(limits := LimitActivities(registry)).reserve, limits.settle, check_holders]
            served += [
                (undos := UndoActivities(registry)).withdraw,
                undos.tell,
                PlanActivities(registry).plan,
            ]
            served += [pauses.check, wake_paused]
            served += [results.accept, results.subagent_result, check_halt_above]
        if self._models:
            lookups = LookupActivities(registry)
            served += [
                self._models.settings,
                self._models.preparer.prepare,
                self._models.turn,
                read_live_text,
            ]
            served += [ScreenActivities(registry).screen, RereadActivities(registry).reread]
            archive = ArchiveActivities(registry, alarm_counter(self._temporal, registry, "archive_failures"))
            served += [lookups.find_agent, lookups.is_served, archive.write, archive.read_open_call]
        return served

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Holds connections and exporters. The worker runs inside this block."""
        registry = self._registry
        tools = [tool for agent in registry.agents.values() for tool in agent.served_tools]
        offers: dict[str, Any] = {
            "agent": registry.agents,
            "tool": [t.name for t in tools],
            "queue": registry.queues,
            "store": [fingerprint(registry.settings.store)],
        }
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(
                announcing(self._temporal, self.queue, **(offers if self._models else {}))
            )
            for agent in registry.agents_on(self.declared_queue):
                if agent.deps:
                    registry.deps[agent.name] = await stack.enter_async_context(deps.shared(agent.deps))
            if self._models:
                stack.push_async_callback(self._models.close)
            for instrument in self._instruments:
                await stack.enter_async_context(instrument.running())
            for resource in {tool.declaration.resource for tool in tools}:
                if resource:
                    await stack.enter_async_context(resource)
            yield
