"""What the server carries from one workflow to another, each at a moment of its own."""

from temporalio.api.failure.v1 import Failure
from temporalio.bridge.proto.child_workflow import ParentClosePolicy, StartChildWorkflowExecutionFailedCause

from .execution import NAMESPACE

_EXISTS = (
    StartChildWorkflowExecutionFailedCause.START_CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_EXISTS
)
_NOT_FOUND = Failure(
    message="The external workflow was not found",
    application_failure_info={"type": "ExternalWorkflowExecutionNotFound"},
)


def child_failure(command, cause):
    info = {
        "namespace": NAMESPACE,
        "workflow_execution": {"workflow_id": command.workflow_id},
        "workflow_type": {"name": command.workflow_type},
    }
    return Failure(
        message="Child Workflow execution failed", cause=cause, child_workflow_execution_failure_info=info
    )


def send_next(server, run):
    kind, command = run.outbox.popleft()
    {"start": _start, "cancel_child": _cancel_child, "cancel": _cancel, "signal": _signal}[kind](
        server, run, command
    )


def _start(server, run, command):
    child, existing = run.children[command.seq], server.find(command.workflow_id)
    if child.before_reset and existing and existing.start.parent_workflow_info.workflow_id == run.workflow_id:
        child.execution = existing
    elif server.may_start(command.workflow_id, command.workflow_id_reuse_policy):
        child.execution = server.start(
            command.task_queue or run.queue,
            workflow_id=command.workflow_id,
            workflow_type=command.workflow_type,
            arguments=command.input,
            memo={"fields": command.memo},
            search_attributes=command.search_attributes,
            parent_workflow_info={"namespace": NAMESPACE, **run.name},
            root_workflow=run.start.root_workflow if run.start.HasField("root_workflow") else run.name,
        )
        child.execution.wake()
    if child.execution:
        run.record("child_workflow_execution_started", workflow_execution=child.execution.name)
        answer = {"succeeded": {"run_id": child.execution.run_id}}
    else:
        del run.children[command.seq]
        run.record("start_child_workflow_execution_failed", workflow_id=command.workflow_id)
        names = {"workflow_id": command.workflow_id, "workflow_type": command.workflow_type}
        answer = {"failed": {**names, "cause": _EXISTS}}
    run.wake(resolve_child_workflow_execution_start={"seq": command.seq, **answer})


def _cancel_child(server, run, command):
    if (child := run.children.get(command.child_workflow_seq)) and child.execution:
        child.execution.latest.cancel(command.reason, external_workflow_execution=run.name)
    run.record("external_workflow_execution_cancel_requested")
    run.wake()


def _cancel(server, run, command):
    if target := server.find(command.workflow_execution.workflow_id, command.workflow_execution.run_id):
        target.cancel(command.reason, external_workflow_execution=run.name)
    run.record("external_workflow_execution_cancel_requested")
    answer = {"seq": command.seq, "failure": None if target else _NOT_FOUND}
    run.wake(resolve_request_cancel_external_workflow=answer)


def _signal(server, run, command):
    named = command.workflow_execution
    target = server.find(command.child_workflow_id or named.workflow_id, named.run_id)
    if found := target and target.open:
        target.signal(command.signal_name, command.args, "history-service")
    run.record("external_workflow_execution_signaled")
    run.wake(resolve_signal_external_workflow={"seq": command.seq, "failure": None if found else _NOT_FOUND})


def report_end(run, seq):
    child = run.children.pop(seq)
    ended = child.execution.latest
    run.record(f"child_workflow_execution_{ended.status}", workflow_execution=ended.name)
    if ended.status == "completed":
        result = {"completed": {"result": ended.outcome}}
    else:
        how = "cancelled" if ended.status == "canceled" else "failed"
        result = {how: {"failure": child_failure(child.command, ended.outcome)}}
    run.wake(
        **{} if child.abandoned else {"resolve_child_workflow_execution": {"seq": seq, "result": result}}
    )


def apply_close_policy(server, parent, child):
    policy, run = child.command.parent_close_policy, child.execution.latest
    if policy == ParentClosePolicy.PARENT_CLOSE_POLICY_REQUEST_CANCEL:
        run.cancel(external_workflow_execution=parent.name)
    elif policy != ParentClosePolicy.PARENT_CLOSE_POLICY_ABANDON and run.open:
        server.terminate(run, "by parent close policy")
