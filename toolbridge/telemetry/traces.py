"""OpenTelemetry traces: one for each user message, however many workers and days it takes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from temporalio.worker import ActivityInboundInterceptor, WorkflowInterceptorClassInput

from toolbridge.activities.runtime.registry import Registry

from .activity_spans import ActivitySpans
from .conventions import SCHEMA_URL
from .listening import Instrument
from .run_spans import ChosenIds, RunSpans


class Traces(Instrument):
    """The provider is private, so an application's global one is left as it is."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        resource = Resource.create({"service.name": "toolbridge"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=ChosenIds(), shutdown_on_exit=False)
        self._tracer = self._provider.get_tracer("toolbridge", schema_url=SCHEMA_URL)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return ActivitySpans(next, self._tracer, self._registry)

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[RunSpans]:
        class Bound(RunSpans):
            tracer, sampler, registry = self._tracer, self._provider.sampler, self._registry

        return Bound

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        try:
            yield
        finally:
            await asyncio.to_thread(self._provider.shutdown)  # sends what is left
