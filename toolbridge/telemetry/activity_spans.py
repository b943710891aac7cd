"""A span for each request to a model, each attempt at a call, and each review and reconciliation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput

from toolbridge.activities.runtime.registry import Registry
from toolbridge.records import names
from toolbridge.records.tasks import CallTask, Report, Scope, ToolTask
from toolbridge.records.text import compact_json
from toolbridge.records.turns import Turn, TurnFailure, TurnTask
from toolbridge.records.usage import Spend

from . import conventions
from .conventions import Attributes
from .run_spans import OpenSpan

_HOOKS = {names.REVIEW: "review", names.RECONCILE: "reconcile"}


class ActivitySpans(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, tracer: Tracer, registry: Registry) -> None:
        super().__init__(next)
        self._tracer, self._registry = tracer, registry
        self._content = registry.settings.traces == "content"

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        match input.args:
            case [TurnTask() as task] if task.scope.agent in self._registry.agents:
                return await self._turn(input, task)
            case [CallTask() as task] if hook := _HOOKS.get(activity.info().activity_type):
                with self._span(input, f"{hook} {task.tool}", task.scope, _of_call(task)) as span:
                    answer = await self.next.execute_activity(input)
                    span.set_attribute("toolbridge.status", answer.status)
                    return answer
            case [ToolTask() as task]:
                return await self._attempt(input, task)
        return await self.next.execute_activity(input)

    async def _turn(self, input: ExecuteActivityInput, task: TurnTask) -> Turn:
        agent = self._registry.agents[task.scope.agent]
        attributes: Attributes = {"gen_ai.operation.name": "chat", "toolbridge.step": task.step}
        model = agent.models[min(task.model, len(agent.models) - 1)] if agent.models else None
        if model:
            attributes |= conventions.of_model(model) | {"gen_ai.request.stream": model.stream}
        if self._content:
            if isinstance(agent.instructions, str):
                attributes |= conventions.of_instructions(agent.instructions)
            if task.new:  # only what is new, or a trace would grow with the square of its turns
                attributes |= conventions.of_input(task.new)
        with self._span(
            input, f"chat {model.id}" if model else "chat", task.scope, attributes, SpanKind.CLIENT
        ) as span:
            turn: Turn = await self.next.execute_activity(input)
            if model is None:  # a hook chose it
                chosen = turn.charge.model.partition(":")[2]
                span.update_name(f"chat {chosen}")
                span.set_attribute("gen_ai.request.model", chosen)
            reason = conventions.finish_reason(turn.message, turn.stop)
            span.set_attribute("gen_ai.response.finish_reasons", [reason])
            if turn.charge.usage:
                span.set_attributes(conventions.of_spend(Spend.of(turn.charge, answered=True)))
            if self._content:
                span.set_attributes(conventions.of_output(turn.message, turn.stop))
            return turn

    async def _attempt(self, input: ExecuteActivityInput, task: ToolTask) -> Report:
        attributes = _of_call(task) | {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.type": "function",
            "toolbridge.effect": task.effect,
            "toolbridge.attempt": task.attempt,
        }
        if self._content:
            attributes["gen_ai.tool.call.arguments"] = compact_json(task.args)
        with self._span(input, f"execute_tool {task.tool}", task.scope, attributes) as span:
            report: Report = await self.next.execute_activity(input)
            if report.status not in ("ok", "pending"):
                self._failed(span, report.status, report.text)
            elif self._content:
                span.set_attribute("gen_ai.tool.call.result", report.text)
            return report

    @contextmanager
    def _span(
        self,
        input: ExecuteActivityInput,
        name: str,
        scope: Scope,
        attributes: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Iterator[Span]:
        parent = OpenSpan.among(input.headers)
        run = {"gen_ai.agent.name": scope.agent, "gen_ai.conversation.id": activity.info().workflow_id or ""}
        with self._tracer.start_as_current_span(
            name,
            parent.as_parent() if parent else None,
            kind,
            attributes | run,
            # An exception's message is content.
            record_exception=self._content,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as error:
                self._failed(span, _error_type(error), str(error))
                raise

    def _failed(self, span: Span, error_type: str, message: str) -> None:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR, message if self._content else None)


def _of_call(task: CallTask) -> Attributes:
    return {"gen_ai.tool.name": task.tool, "gen_ai.tool.call.id": task.call_id}


def _error_type(error: BaseException) -> str:
    match error:
        case ApplicationError(details=[TurnFailure(kind=kind)]):
            return kind
        case ApplicationError(details=[Report()]):
            return type(error.__cause__ or error).__name__
    return type(error).__name__
