"""Spans that outlive a process: the agent's work on a message, and each wait for a person.

Each is made whole when it ends, by whichever worker holds the run then. The agent's span needs its IDs
before that, for its children, so they are derived from the run and come out the same in a replay.
"""

from collections.abc import Mapping
from contextvars import ContextVar, copy_context
from datetime import datetime
from typing import Annotated, Any, ClassVar, NoReturn, Self

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic import AwareDatetime, Field
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.worker import (
    ContinueAsNewInput,
    StartActivityInput,
    StartChildWorkflowInput,
    WorkflowOutboundInterceptor,
)

from toolbridge.activities.runtime.registry import Registry
from toolbridge.records.base import Record, Unreadable, digest, read
from toolbridge.records.decisions import Request
from toolbridge.records.events import AnswerEvent, EndedEvent, Event
from toolbridge.records.messages import AssistantMessage, UserMessage
from toolbridge.records.runs import Start

from . import conventions
from .conventions import Attributes
from .listening import Listening


class _Header(Record):
    NAME: ClassVar[str]

    @classmethod
    def among(cls, headers: Mapping[str, Payload]) -> Self | None:
        """Whoever starts a run can set any header, and a bad one must not fail its task forever."""
        try:
            return read(cls, headers[cls.NAME].data)
        except (KeyError, Unreadable):
            return None


class _Caller(_Header):
    """The span that started the run, where Temporal's own tracing puts it."""

    NAME = "_tracer-data"
    traceparent: str


class OpenSpan(_Header):
    """Goes to activities and across continue-as-new. Headers are not encrypted, so it has no content."""

    NAME = "toolbridge-span"
    trace_id: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    span_id: Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
    sampled: bool
    started_at: AwareDatetime
    caller: _Caller | None = None

    def as_parent(self) -> Context:
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if self.sampled else trace.TraceFlags.DEFAULT)
        ids = trace.SpanContext(int(self.trace_id, 16), int(self.span_id, 16), True, flags)
        return trace.set_span_in_context(trace.NonRecordingSpan(ids), Context())


_chosen: ContextVar[OpenSpan | None] = ContextVar("chosen", default=None)


class ChosenIds(RandomIdGenerator):
    """The only way that OpenTelemetry offers to give a span its IDs."""

    def generate_trace_id(self) -> int:
        return int(span.trace_id, 16) if (span := _chosen.get()) else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return int(span.span_id, 16) if (span := _chosen.get()) else super().generate_span_id()


class RunSpans(Listening):
    tracer: trace.Tracer
    sampler: Sampler
    registry: Registry

    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        self._info = outbound.info()
        self.span = OpenSpan.among(self._info.headers)
        self._caller = None if self._info.continued_run_id else _Caller.among(self._info.headers)
        self._asked: list[UserMessage] = []
        super().init(_Carrying(outbound, self))

    def heard(self, agent: str, event: Event) -> None:
        live = not workflow.unsafe.is_replaying()
        if event.kind == "message":
            self.span, self._asked = self.open(agent, event), [UserMessage(text=event.text)]
        elif event.kind == "settled" and self.span and live:
            self._waited(self.span, event.request, event.at)
        elif isinstance(event, AnswerEvent | EndedEvent):
            if live:
                self._invoked(self.span or self.open(agent, event), agent, event)
            self.span, self._asked = None, []

    def open(self, agent: str, event: Event) -> OpenSpan:
        caller, self._caller = self._caller, None  # a chat's later messages are not its starter's work
        ids, parent = digest(self._info.first_execution_run_id, event.seq), _context_of(caller)
        trace_id = trace.get_current_span(parent).get_span_context().trace_id or int(ids[:32], 16)
        decision = self.sampler.should_sample(parent, trace_id, f"invoke_agent {agent}").decision
        return OpenSpan(
            trace_id=f"{trace_id:032x}",
            span_id=ids[32:48],
            sampled=decision is Decision.RECORD_AND_SAMPLE,
            started_at=event.at,
            caller=caller,
        )

    def _invoked(self, span: OpenSpan, agent: str, event: AnswerEvent | EndedEvent) -> None:
        ending = event.ending or "failed"
        attributes: Attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": agent,
            "gen_ai.conversation.id": self._info.workflow_id,
            "toolbridge.ending": ending,
        }
        if (declared := self.registry.agents.get(agent)) and declared.models:
            attributes |= conventions.of_model(declared.models[0])
        if event.result:
            attributes |= conventions.of_spend(event.result.spend)
        else:
            attributes["error.type"] = ending
        if self.registry.settings.traces == "content":
            if self._asked:
                attributes |= conventions.of_input(self._asked)
            if event.result:
                attributes |= conventions.of_output(AssistantMessage(text=event.result.text), ending)
        own, parent = copy_context(), _context_of(span.caller)
        own.run(_chosen.set, span)
        own.run(self._emit, f"invoke_agent {agent}", parent, attributes, span.started_at, event.at)

    def _waited(self, span: OpenSpan, request: Request, until: datetime) -> None:
        attributes: Attributes = {
            "gen_ai.agent.name": request.agent,
            "gen_ai.conversation.id": request.workflow_id,
            "gen_ai.tool.name": request.tool,
            "gen_ai.tool.call.id": request.call_id,
            "toolbridge.request.id": request.id,
        }
        self._emit(f"{request.kind} {request.tool}", span.as_parent(), attributes, request.opened_at, until)

    def _emit(
        self, name: str, parent: Context, attributes: Attributes, start: datetime, end: datetime
    ) -> None:
        span = self.tracer.start_span(name, parent, attributes=attributes, start_time=_nanoseconds(start))
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)
        span.end(_nanoseconds(end))


class _Carrying(WorkflowOutboundInterceptor):
    def __init__(self, next: WorkflowOutboundInterceptor, run: RunSpans) -> None:
        super().__init__(next)
        self._run = run

    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        self._attach(input)
        return super().start_activity(input)

    async def start_child_workflow(self, input: StartChildWorkflowInput) -> Any:
        if (span := self._run.span) and isinstance(next(iter(input.args), None), Start):
            caller = _Caller(traceparent=f"00-{span.trace_id}-{span.span_id}-{span.sampled:02d}")
            header = Payload(metadata={"encoding": b"json/plain"}, data=caller.to_json())
            input.headers = {**input.headers, caller.NAME: header}
        return await super().start_child_workflow(input)

    def continue_as_new(self, input: ContinueAsNewInput) -> NoReturn:
        self._attach(input)
        super().continue_as_new(input)

    def _attach(self, input: StartActivityInput | ContinueAsNewInput) -> None:
        if span := self._run.span:
            header = Payload(metadata={"encoding": b"json/plain"}, data=span.to_json())
            input.headers = {**input.headers, span.NAME: header}


def _context_of(caller: _Caller | None) -> Context:
    return TraceContextTextMapPropagator().extract(dict(caller or {}), Context())


def _nanoseconds(at: datetime) -> int:
    return round(at.timestamp() * 10**6) * 1000
