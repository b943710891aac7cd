"""Metrics, recorded on the meter of Temporal's runtime beside Temporal's own."""

import asyncio
import dataclasses
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from itertools import product
from typing import Literal, get_args

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import MetricMeter
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, ServiceClient
from temporalio.worker import WorkflowInterceptorClassInput

from toolbridge.activities.runtime.quotas import quota_uses
from toolbridge.activities.runtime.registry import Registry
from toolbridge.activities.tools.pauses import PauseReader
from toolbridge.agent import Agent
from toolbridge.errors import ToolbridgeError
from toolbridge.logs import CORE_LOGS
from toolbridge.presentation.quotas import share_used
from toolbridge.records import names
from toolbridge.records.calls import Outcome
from toolbridge.records.decisions import RequestKind
from toolbridge.records.events import Event
from toolbridge.records.runs import Stopped
from toolbridge.records.usage import Spend
from toolbridge.workflows.run.visibility import AGENT, WAITING

from .listening import Instrument, Listening

logger = logging.getLogger(__name__)

_COUNTERS = {
    "endings": "Answers, by why the agent stopped, and runs that failed or were cancelled",
    "calls": "Tool calls, by outcome",
    "requests": "Requests put to people",
    "refused_decisions": "Decisions that changed nothing",
    "model_failures": "Requests to a model that gave no turn",
    "tokens": "Tokens, by type",
    "cost_microdollars": "The cost of priced turns, in millionths of a US dollar",
    "unpriced_turns": "Turns whose cost is unknown",
}
_ALARMS = {
    "contradictions": "Late results that contradict what was said of a call in doubt",
    "archive_failures": "Failed tries at writing an audit record, which is kept and tried again",
}
_LATENCY = "toolbridge_model_latency_seconds"
_LATENCY_BUCKETS = (0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)


async def with_prometheus(temporal: Client, address: str) -> Client:
    """The same client on a runtime that serves `/metrics`. A connection cannot change its runtime."""
    endpoint = PrometheusConfig(
        address, counters_total_suffix=True, histogram_bucket_overrides={_LATENCY: _LATENCY_BUCKETS}
    )
    try:
        runtime = Runtime(telemetry=TelemetryConfig(logging=CORE_LOGS, metrics=endpoint))
    except ValueError as error:
        raise ToolbridgeError(f"TOOLBRIDGE_METRICS_ADDRESS: cannot listen on {address}. {error}") from None
    config = temporal.config()
    config["service_client"] = await ServiceClient.connect(
        dataclasses.replace(temporal.service_client.config, runtime=runtime)
    )
    return Client(**config)


def meter_of(temporal: Client, registry: Registry) -> MetricMeter:
    meter = (temporal.service_client.config.runtime or Runtime.default()).metric_meter
    if meter is MetricMeter.noop:
        return meter
    return meter.with_additional_attributes(
        {"namespace": temporal.namespace, "task_queue": registry.settings.task_queue}
    )


def alarm_counter(
    temporal: Client, registry: Registry, name: Literal["contradictions", "archive_failures"]
) -> Callable[[str], None]:
    """For what an activity finds, perhaps on a tool's worker, and perhaps after its run has ended."""
    counter = meter_of(temporal, registry).create_counter(f"toolbridge_{name}", _ALARMS[name])
    for agent in registry.agents:
        counter.add(0, {"agent": agent})
    return lambda agent: counter.add(1, {"agent": agent})


class Metrics(Instrument):
    def __init__(self, temporal: Client, registry: Registry, meter: MetricMeter) -> None:
        self._temporal, self._registry = temporal, registry
        self._contradicted = alarm_counter(temporal, registry, "contradictions")
        self._counters = {
            name: meter.create_counter(f"toolbridge_{name}", text) for name, text in _COUNTERS.items()
        }
        self._latency = meter.create_histogram_float(_LATENCY, "How long a model took to answer")
        self._waiting = meter.create_gauge(
            "toolbridge_waiting_runs", "Runs that wait for a person or a callback"
        )
        self._paused = meter.create_gauge("toolbridge_pauses", "Pauses in force")
        self._used = meter.create_gauge_float(
            "toolbridge_limit_use_ratio", "How full a limit or a budget is, for whoever has used most of it"
        )
        self._counted_at = meter.create_gauge(
            "toolbridge_waiting_counted_at_seconds", "When the waiting runs were last counted"
        )

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[Listening]:
        record = self._record

        class Counting(Listening):
            def heard(self, agent: str, event: Event) -> None:
                if not workflow.unsafe.is_replaying():
                    record(agent, event)

        return Counting

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for agent in self._registry.agents.values():
            self._start_at_zero(agent)
        counting = asyncio.create_task(self._keep_counting())
        try:
            yield
        finally:
            counting.cancel()

    def _add(self, name: str, amount: int, **labels: str) -> None:
        self._counters[name].add(amount, labels)

    def _start_at_zero(self, agent: Agent) -> None:
        """Prometheus sees no increase in a series that begins at 1, so the first failure would be missed."""
        for ending in (*get_args(Stopped), "failed", "cancelled"):
            self._add("endings", 0, agent=agent.name, ending=ending)
        for tool, outcome in product(agent.served_tools, get_args(Outcome)):
            self._add(
                "calls", 0, agent=agent.name, tool="" if outcome == "invalid" else tool.name, outcome=outcome
            )
        for kind in get_args(RequestKind):
            self._add("requests", 0, agent=agent.name, kind=kind)
        self._add("refused_decisions", 0, agent=agent.name)
        for model in self._registry.settings_of(agent).models:
            self._add("model_failures", 0, agent=agent.name, model=model)
            self._spent(Spend(), agent=agent.name, model=model)

    def _record(self, agent: str, event: Event) -> None:
        agent = (
            agent if agent in self._registry.agents else ""
        )  # a caller's mistakes must not each add series
        if event.charge and (spend := event.spend):
            self._spent(spend, agent=agent, model=event.charge.model)
        match event.kind:
            case "turn" if not event.cut_off:
                labels = {"agent": agent, "model": event.charge.model}
                self._latency.record(event.latency.total_seconds(), labels)
            case "retry":
                self._add("model_failures", 1, agent=agent, model=event.model or "")
            case "request":
                self._add("requests", 1, agent=agent, kind=event.request.kind)
            case "decision" if event.verdict.status == "refused":
                self._add("refused_decisions", 1, agent=agent)
            case "call" if event.call.outcome:
                self._add(
                    "calls", 1, agent=agent, tool=event.call.known_tool or "", outcome=event.call.outcome
                )
            case "finding" if event.finding.contradicts:
                self._contradicted(agent)
            case "answer" | "ended":
                self._add("endings", 1, agent=agent, ending=event.ending or "")

    def _spent(self, spend: Spend, **labels: str) -> None:
        for name, count in spend.usage:
            self._add("tokens", count, type=name.removesuffix("_tokens"), **labels)
        self._add("cost_microdollars", round(spend.priced * 10**6), **labels)
        self._add("unpriced_turns", spend.unpriced_turns, **labels)

    async def _keep_counting(self) -> None:
        """Temporal does the counting, since a request outlives the worker that opened it."""
        settings = self._registry.settings
        queue = settings.task_queue.replace("\\", "\\\\").replace("'", "\\'")
        runs = f"WorkflowType = '{names.WORKFLOW}' AND TaskQueue = '{queue}' AND {names.IS_OPEN}"
        while True:
            try:
                counts = await self._count(f"{runs} AND {names.WAITING_ATTRIBUTE} IS NOT NULL")
                for agent, kind in product(
                    self._registry.agents, (*get_args(RequestKind), names.CALLBACK, names.PAUSED)
                ):
                    self._waiting.set(counts[agent, kind], {"agent": agent, "kind": kind})
                await self._count_limits()
                self._counted_at.set(int(time.time()))
            except RPCError as error:
                logger.warning("The waiting runs could not be counted: %s", error.message)
            await asyncio.sleep(settings.metrics_interval_seconds)

    async def _count_limits(self) -> None:
        """Tenants and customers are no labels, or each would add a series."""
        registry = self._registry
        self._paused.set(len((await PauseReader(self._temporal, registry.settings).read()).active))
        fullest = dict.fromkeys(registry.quota_names, 0.0)
        for use in await quota_uses(self._temporal, registry.settings) if fullest else ():
            fullest[use.kind, use.name] = max(fullest.get((use.kind, use.name), 0.0), share_used(use))
        for (kind, name), share in fullest.items():
            self._used.set(share, {"kind": kind, "name": name})

    async def _count(self, query: str) -> Counter[tuple[str | None, str | None]]:
        """One listing for all agents, since Temporal allows few calls a second and cannot group by ours."""
        found = self._temporal.list_workflows(query, page_size=1000, rpc_timeout=timedelta(seconds=10))
        attributes = [run.typed_search_attributes async for run in found]
        return Counter((each.get(AGENT), each.get(WAITING)) for each in attributes)
