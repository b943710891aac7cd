"""Running a sub-agent as a child workflow, and a child's word to its parent."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import FailureError

from toolbridge.records import limits, names
from toolbridge.records.children import ChildNews, Parent
from toolbridge.records.decisions import Request
from toolbridge.records.runs import About, OpenRequests, Start
from toolbridge.records.state import OpenCall
from toolbridge.temporal.labels import run_summary

from .billing import spent_so_far
from .calls.inputs import ChildEnded
from .journal import Journal
from .visibility import attributes_for_child, version_of


async def run_child(journal: Journal, call: OpenCall) -> ChildEnded:
    """How it ended is not read here: its account says that, in every case."""
    state, record, tree = journal.state, call.record, journal.tree
    assert call.policy and call.policy.agent and record.child  # noqa: PT018
    start = Start(
        agent=call.policy.agent,
        prompt=record.arguments["task"],
        context=state.context,
        max_cost=call.allowance,
        files=state.files and state.files[-limits.FILES_AT_ONCE :],
        parent=Parent(
            workflow_id=journal.workflow_id,
            call_id=record.id,
            tree=tree or journal.own_tree,
            deadline=journal.exchange.deadline,
        ),
    )
    about = About.of(start, start.prompt or "", journal.started_by)
    with suppress(FailureError):
        await workflow.execute_child_workflow(
            names.WORKFLOW,
            start,
            id=record.child,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            # The default terminates the child, which would lose an effect in flight and any call in doubt.
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            memo={names.ABOUT_MEMO: about},
            search_attributes=attributes_for_child(journal, start.agent),
            static_summary=run_summary(about),
        )
    return ChildEnded()


class ParentLink:
    """Keeps a child's parent told of what the child waits for."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._told = None if journal.state.calls else version_of(OpenRequests())
        self._open: list[str] = []
        self._sending: list[asyncio.Task[Any]] = []

    def tell(self, awaited: OpenRequests) -> None:
        state = self._journal.state
        if state.parent is None or self._told == (version := version_of(awaited)):
            return
        news = ChildNews(
            workflow_id=self._journal.workflow_id,
            call_id=state.parent.call_id,
            order=(workflow.now(), len(self._sending)),
            requests=_that_fit(awaited.requests),
            waits=awaited.waits or [],
            settled={id: state.settled[id] for id in self._open if id in state.settled},
            spend=spent_so_far(self._journal),
        )
        self._told, self._open = version, [request.id for request in news.requests]
        self._sending.append(asyncio.create_task(_signal(state.parent.workflow_id, news)))


async def _signal(parent: str, news: ChildNews) -> None:
    with suppress(FailureError):  # the parent was terminated
        await workflow.get_external_workflow_handle(parent).signal(names.CHILD, news)


def _that_fit(requests: list[Request]) -> list[Request]:
    """Within a share of the parent's payloads. The rest are in the inbox all the same."""
    size = 0
    for count, request in enumerate(requests):
        if (
            size := size + len(request.to_json())
        ) > limits.PLANNED_TURN_BYTES // 2 // limits.CHILDREN_PER_TURN:
            return requests[:count]
    return requests
