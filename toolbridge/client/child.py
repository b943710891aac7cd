"""Starting a run from a workflow of the application's own."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import SearchAttributePair, TypedSearchAttributes, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    Interceptor,
    StartChildWorkflowInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from toolbridge.errors import ToolbridgeError
from toolbridge.records import names
from toolbridge.records.runs import About, Result, RunPriority, Start
from toolbridge.records.tenants import checked_tenant, tenant_of
from toolbridge.temporal.attributes import is_searchable
from toolbridge.temporal.labels import run_summary
from toolbridge.temporal.priorities import priority_of
from toolbridge.temporal.search import Index
from toolbridge.workflows.run.visibility import AGENT, INDEX

from . import starting


async def run_agent(
    agent: str,
    prompt: str,
    *,
    id: str,
    context: Mapping[str, Any] | None = None,
    task_queue: str | None = None,
    by: str | None = None,
    max_cost: Decimal | float | str | None = None,
    tenant: str | None = None,
    priority: RunPriority = "live",
) -> Result:
    """In a workflow, run an agent as its child, by default on the same queue.

    An `id` is used once, so that a parent which is retried or reset cannot repeat the run's effects.
    The run is that of `tenant`, or else of the tenant that the parent's own ID names.
    """
    try:
        given = starting.start_of(
            priority=priority,
            by=by,
            agent=agent,
            prompt=prompt,
            context=dict(context or {}),
            max_cost=max_cost,
        )
        own = tenant_of(workflow.info().workflow_id)
        if tenant is not None and own not in (None, checked_tenant(tenant)):
            raise ToolbridgeError(f"A workflow of the tenant {own!r} cannot start a run for {tenant!r}.")
        id = starting.workflow_id(tenant or own, id or "", "run")
    except (ToolbridgeError, ValueError) as error:  # any other exception would fail the parent's task forever
        raise ApplicationError(str(error), type="BadInput", non_retryable=True) from None
    about = About.of(given)
    result: Result = await workflow.execute_child_workflow(
        names.WORKFLOW,
        given,
        id=id,
        task_queue=task_queue,
        result_type=Result,
        id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        # The default terminates the child, which would lose an effect in flight and any call in doubt.
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        memo={names.ABOUT_MEMO: about},
        search_attributes=TypedSearchAttributes([SearchAttributePair(AGENT, given.agent)]),
        static_summary=run_summary(about),
        priority=priority_of(id, given),
    )
    return result


class ChildIndexing(Interceptor):
    """Lets search find what `run_agent` starts. It takes the worker's keys, which a workflow lacks."""

    def __init__(self) -> None:
        self._index: Index | None = None

    async def prepare(self, temporal: Client) -> None:
        """Call it before the worker runs. A child with an unregistered attribute would block its parent."""
        if await is_searchable(temporal):
            self._index = Index(temporal.data_converter.payload_codec)

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        def add_index(child: StartChildWorkflowInput) -> None:
            given, attributes = next(iter(child.args), None), child.search_attributes
            if self._index and isinstance(given, Start) and isinstance(attributes, TypedSearchAttributes):
                child.search_attributes = attributes.updated(
                    SearchAttributePair(INDEX, self._index.of(given.context))
                )

        class Outbound(WorkflowOutboundInterceptor):
            async def start_child_workflow(self, input: StartChildWorkflowInput) -> Any:
                add_index(input)
                return await super().start_child_workflow(input)

        class Inbound(WorkflowInboundInterceptor):
            def init(self, outbound: WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

        return Inbound
