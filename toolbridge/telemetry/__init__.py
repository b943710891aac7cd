"""Metrics and traces, as interceptors that exist only when asked for. docs/telemetry.md is the manual."""

from temporalio.client import Client
from temporalio.common import MetricMeter

from toolbridge.activities.runtime.registry import Registry
from toolbridge.extras import needs_extra

from .listening import Instrument
from .metrics import Metrics, meter_of


def instruments(temporal: Client, registry: Registry, queue: str) -> list[Instrument]:
    chosen: list[Instrument] = []
    meter = meter_of(temporal, registry)
    if meter is not MetricMeter.noop and queue == registry.settings.task_queue:
        chosen.append(Metrics(temporal, registry, meter))
    if registry.settings.traces != "off":
        with needs_extra("telemetry"):
            from .traces import Traces
        chosen.append(Traces(registry))
    return chosen
