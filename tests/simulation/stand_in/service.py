"""The calls that Temporal's client makes of the server. Each waits its turn among the server's moves."""

import asyncio
import re

from google.protobuf.any_pb2 import Any
from temporalio.api.common.v1 import GrpcStatus
from temporalio.api.enums.v1 import (
    HistoryEventFilterType,
    PendingActivityState,
    PendingWorkflowTaskState,
    UpdateWorkflowExecutionLifecycleStage,
    WorkflowExecutionStatus,
    WorkflowIdConflictPolicy,
)
from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.service import ConnectConfig, RPCError, RPCStatusCode, ServiceClient

from .execution import timestamp
from .workers import TaskFailed

_COMPLETED = UpdateWorkflowExecutionLifecycleStage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED
_TERMINATE_EXISTING = WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING


def _error(status, message, details=b""):
    return RPCError(message, RPCStatusCode[status], details)


class Service(ServiceClient):
    """Each public method below is the RPC of its name, and gives the fields of the response."""

    def __init__(self, server, kind):
        super().__init__(ConnectConfig(target_host="127.0.0.1:0", identity="simulation"))
        self._server, self._kind = server, kind

    worker_service_client = update_rpc_metadata = update_api_key = None

    async def _rpc_call(self, rpc, req, resp_type, *, timeout, **_):
        if not hasattr(self, rpc):
            self._server.faults.append(f"The stand-in lacks the call {rpc}. Add it to service.py.")
            raise _error("UNIMPLEMENTED", rpc)
        try:
            async with asyncio.timeout(timeout and timeout.total_seconds()):
                await self._until(lambda: True)
                return resp_type(**await getattr(self, rpc)(req) or {})
        except TimeoutError:
            raise _error("DEADLINE_EXCEEDED", "Timeout expired") from None

    async def _until(self, ready):
        await self._server.turn(self._kind, ready)
        while not ready():
            await self._server.turn(self._kind, ready)

    def _find(self, named, *, open=False):
        run = self._server.find(named.workflow_id, named.run_id)
        if run is None:
            raise _error("NOT_FOUND", f"workflow not found for ID: {named.workflow_id}")
        if open and not run.open:
            raise _error("NOT_FOUND", "workflow execution already completed")
        return run

    def _started(self, request, *, use_existing):
        existing = self._server.find(request.workflow_id)
        conflict = request.workflow_id_conflict_policy
        use_existing |= conflict == WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING
        if existing and existing.open and use_existing:
            return existing
        if existing and existing.open and conflict == _TERMINATE_EXISTING:
            self._server.terminate(existing, "Another has been started.")
        if not self._server.may_start(request.workflow_id, request.workflow_id_reuse_policy):
            detail = Any()
            detail.Pack(WorkflowExecutionAlreadyStartedFailure(run_id=existing.run_id))
            status = GrpcStatus(code=RPCStatusCode.ALREADY_EXISTS, details=[detail])
            raise _error("ALREADY_EXISTS", "Workflow execution already started", status.SerializeToString())
        return self._server.start(
            request.task_queue.name,
            workflow_id=request.workflow_id,
            workflow_type=request.workflow_type.name,
            arguments=request.input.payloads,
            memo=request.memo,
            search_attributes=request.search_attributes,
        )

    async def start_workflow_execution(self, request):
        run = self._started(request, use_existing=False)
        if started := len(run.history) == 1:
            run.wake()
        return {"run_id": run.run_id, "started": started}

    async def signal_with_start_workflow_execution(self, request):
        run = self._started(request, use_existing=True)
        started = len(run.history) == 1
        run.signal(request.signal_name, request.signal_input.payloads, request.identity, request.request_id)
        return {"run_id": run.run_id, "started": started}

    async def signal_workflow_execution(self, request):
        run = self._find(request.workflow_execution)
        if request.request_id not in run.request_ids:
            self._find(request.workflow_execution, open=True)
            run.signal(request.signal_name, request.input.payloads, request.identity, request.request_id)

    async def request_cancel_workflow_execution(self, request):
        self._find(request.workflow_execution).cancel(request.reason, identity=request.identity)

    async def terminate_workflow_execution(self, request):
        self._server.terminate(self._find(request.workflow_execution, open=True), request.reason)

    async def reset_workflow_execution(self, request):
        base = self._find(request.workflow_execution)
        if base.successor:
            raise _error("FAILED_PRECONDITION", "The stand-in resets only a workflow's latest execution.")
        if request.workflow_task_finish_event_id - 1 not in [task.started_event_id for task in base.tasks]:
            raise _error("INVALID_ARGUMENT", "No workflow task ends with that event.")
        return {"run_id": self._server.reset(base, request.workflow_task_finish_event_id).run_id}

    async def execute_multi_operation(self, request):
        start, update = request.operations
        run = self._started(start.start_workflow, use_existing=False)
        started = {"run_id": run.run_id, "started": len(run.history) == 1}
        updated = await self._update(run, update.update_workflow.request)
        return {"responses": [{"start_workflow": started}, {"update_workflow": updated}]}

    async def update_workflow_execution(self, request):
        return await self._update(self._find(request.workflow_execution, open=True), request.request)

    async def _update(self, run, request):
        id = request.meta.update_id
        if id not in run.updates:
            run.updates[id] = None
            job = {"name": request.input.name, "input": request.input.args.payloads, "run_validator": True}
            run.wake(do_update={"id": id, "protocol_instance_id": id, **job})
        await self._until(lambda: run.updates[id] or not run.open)
        if run.updates[id] is None:
            raise _error("NOT_FOUND", "workflow update was aborted by closing workflow")
        reference = {"workflow_execution": run.name, "update_id": id}
        return {"update_ref": reference, "outcome": run.updates[id], "stage": _COMPLETED}

    async def query_workflow(self, request):
        server, run = self._server, self._find(request.execution)
        needed = len(run.tasks) + bool(run.task_scheduled_at)  # a query sees every earlier signal
        if run.tasks or run.open:
            await self._until(lambda: server.worker and (len(run.tasks) >= needed or not run.open))
        if not run.tasks:
            raise _error("FAILED_PRECONDITION", "Workflow execution closed before WorkflowTaskStarted event")
        query, last = request.query, next(task for task in reversed(run.tasks) if task.activations)
        activation = WorkflowActivation()
        activation.CopyFrom(last.activations[-1][0])
        activation.run_id, activation.is_replaying = run.run_id, True
        del activation.jobs[:]
        asked = {"query_id": "q", "query_type": query.query_type, "arguments": query.query_args.payloads}
        activation.jobs.add(query_workflow=asked)
        workflows = server.worker.workflows[run.queue]
        try:
            workflows.catch_up(run)
            answer = workflows.activate(run, activation)[0].respond_to_query
        except TaskFailed as failure:
            server.break_down(run, failure)
            raise _error("INVALID_ARGUMENT", str(failure)) from None
        if answer.HasField("failed"):
            server.faults.append(f"The query {query.query_type} of {run.workflow_id} failed: {answer.failed}")
            raise _error("INVALID_ARGUMENT", answer.failed.message)
        return {"query_result": {"payloads": [answer.succeeded.response]}}

    async def describe_workflow_execution(self, request):
        run = self._find(request.execution)
        info = {
            "execution": run.name,
            "type": {"name": run.type},
            "task_queue": run.queue,
            "status": WorkflowExecutionStatus.Value(f"WORKFLOW_EXECUTION_STATUS_{run.status.upper()}"),
            "start_time": run.started_at,
            "close_time": run.closed_at,
            "history_length": len(run.history),
            "history_size_bytes": run.history_bytes,
            "memo": {"fields": run.memo},
            "search_attributes": {"indexed_fields": run.attributes},
            "first_run_id": run.start.first_execution_run_id,
            "root_execution": run.name,
        }
        if (parent := run.start.parent_workflow_info).workflow_id:
            info["parent_execution"] = {"workflow_id": parent.workflow_id, "run_id": parent.run_id}
            info["root_execution"] = run.start.root_workflow
        task = run.task_scheduled_at and {
            "state": PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED,
            "scheduled_time": run.task_scheduled_at,
            "attempt": 1,
        }
        return {
            "workflow_execution_info": info,
            "workflow_extended_info": {"cancel_requested": run.cancel_requested},
            "pending_workflow_task": task,
            "pending_activities": [_pending(each) for each in run.activities.values() if not each.local],
            "pending_children": [
                {"workflow_id": child.command.workflow_id, "workflow_type_name": child.command.workflow_type}
                for child in run.children.values()
            ],
        }

    async def list_workflow_executions(self, request):
        """Only open workflows, by type and by keywords. That is all that a worker lists."""
        wanted = dict(re.findall(r"(WorkflowType|Toolbridge\w+) = '([^']*)'", request.query))
        kind = wanted.pop("WorkflowType")
        return {
            "executions": [
                {"execution": run.name, "type": {"name": run.type}, "memo": {"fields": run.memo}}
                for run in self._server.executions.values()
                if run.open and run.type == kind
                if all(
                    name in run.attributes and value.encode() in run.attributes[name].data
                    for name, value in wanted.items()
                )
            ]
        }

    async def get_workflow_execution_history(self, request):
        run = self._find(request.execution)
        if request.history_event_filter_type != HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT:
            return {"history": {"events": run.history}}
        await self._until(lambda: not run.open)
        return {"history": {"events": run.history[-1:]}}

    async def get_workflow_execution_history_reverse(self, request):
        return {"history": {"events": self._find(request.execution).history[::-1]}}

    def _activity(self, request):
        if activity := self._server.activity(request.task_token):
            return activity
        raise _error("NOT_FOUND", "invalid activityID or activity already timed out")

    async def record_activity_task_heartbeat(self, request):
        activity = self._activity(request)
        activity.heartbeat()
        return {"cancel_requested": activity.cancel_requested}

    async def respond_activity_task_completed(self, request):
        self._activity(request).complete(request.result.payloads[0])

    async def respond_activity_task_failed(self, request):
        self._activity(request).fail(request.failure)

    async def poll_activity_task_queue(self, request):
        """Only a client that measures the skew of its clock polls. With no stamp, it finds none."""

    async def describe_task_queue(self, request):
        """A worker is taken to announce itself on any queue whose name begins with that of one it serves."""
        worker = self._server.worker
        served = worker and request.task_queue.name.startswith(tuple(worker.queues))
        return {"pollers": [{"identity": "worker", "last_access_time": timestamp()}] if served else []}


def _pending(activity):
    state = "CANCEL_REQUESTED" if activity.cancel_requested else "STARTED" if activity.token else "SCHEDULED"
    return {
        "activity_id": activity.command.activity_id,
        "activity_type": {"name": activity.command.activity_type},
        "state": PendingActivityState.Value(f"PENDING_ACTIVITY_STATE_{state}"),
        "attempt": activity.attempt,
        "scheduled_time": activity.queued_at,
        "activity_options": {"task_queue": {"name": activity.queue}},
    }
