"""Who has been revoked, where every worker and client can read it. Only the console has the reviewers file.

Each person's record is the memo of a workflow that no worker ever runs, so writing and reading need none.
"""

import uuid

from temporalio.api.common.v1 import Memo, Payload, WorkflowType
from temporalio.api.enums.v1 import WorkflowIdConflictPolicy
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionRequest
from temporalio.client import Client

from toolbridge.records import names
from toolbridge.records.base import digest, read
from toolbridge.records.people import Revocation, person
from toolbridge.temporal.finding import described


class Revocations:
    def __init__(self, temporal: Client, queue_prefix: str) -> None:
        """The prefix keeps a test's reviewers apart from real ones, as it does its keys."""
        self._temporal, self._prefix = temporal, queue_prefix

    async def of(self, name: str) -> Revocation | None:
        info = await self._described(name)
        return _revocation_in(info) if info else None

    async def publish(self, name: str, revocation: Revocation) -> None:
        """A later one that is there already stays."""
        if info := await self._described(name):
            known, is_open = _revocation_in(info), not info.HasField("close_time")
            if known.changed_at >= revocation.changed_at and is_open:
                return
            revocation = max(known, revocation, key=lambda each: each.changed_at)
        # It holds only times, and is not encrypted, so that it outlasts every key.
        memo = Payload(metadata={"encoding": b"json/plain"}, data=revocation.to_json())
        request = StartWorkflowExecutionRequest(
            namespace=self._temporal.namespace,
            workflow_id=self._id(name),
            workflow_type=WorkflowType(name=names.REVOCATION_WORKFLOW),
            task_queue=TaskQueue(name=names.REVOCATION_WORKFLOW),
            workflow_id_conflict_policy=WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING,
            memo=Memo(fields={names.REVOCATION_MEMO: memo}),
            identity=self._temporal.identity,
            request_id=uuid.uuid4().hex,
        )
        await self._temporal.workflow_service.start_workflow_execution(request, retry=True)

    def _id(self, name: str) -> str:
        return f"{names.REVOCATION_WORKFLOW}-{digest(self._prefix, person(name))[:32]}"

    async def _described(self, name: str) -> WorkflowExecutionInfo | None:
        found = await described(self._temporal.get_workflow_handle(self._id(name)))
        return found.raw_info if found else None


def _revocation_in(info: WorkflowExecutionInfo) -> Revocation:
    return read(Revocation, info.memo.fields[names.REVOCATION_MEMO].data)
