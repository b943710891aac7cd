"""A gRPC relay between a worker and Temporal, in which a query overtakes a workflow task."""

import asyncio
from contextlib import asynccontextmanager

import grpc
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueResponse, ResetStickyTaskQueueRequest

from tests.support.waiting import eventually


class Overtaking(grpc.GenericRpcHandler):
    """Temporal reads a query's history when a worker takes it, so that can end in a task that has just begun.

    Left to chance, the query then reaches the worker first in about one run of 400.
    """

    def __init__(self, target):
        self._target = target
        self._armed = False
        self._query_held, self._query_answered = asyncio.Event(), asyncio.Event()
        self._task = asyncio.get_running_loop().create_future()

    @asynccontextmanager
    async def listening(self):
        server = grpc.aio.server(handlers=[self])
        self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        async with grpc.aio.insecure_channel(self._target, [("grpc.enable_http_proxy", 0)]) as self._channel:
            await server.start()
            try:
                yield self
            finally:
                await server.stop(None)

    async def race(self, run, query, signal):
        """The task that `signal` causes reaches the worker first within `query`, whose answer this gives."""
        temporal = run._temporal

        async def is_at_rest():
            raw = (await run.handle.describe()).raw_description
            return not (raw.pending_activities or raw.HasField("pending_workflow_task"))

        await eventually(is_at_rest)
        await temporal.workflow_service.reset_sticky_task_queue(  # as when a worker is new or busy
            ResetStickyTaskQueueRequest(
                namespace=temporal.namespace, execution=WorkflowExecution(workflow_id=run.id)
            )
        )
        self._armed = True
        async with asyncio.timeout(60):
            asking = asyncio.create_task(query)
            await self._query_held.wait()
            await signal
            return await asking

    def service(self, details):
        async def forward(request, context):
            try:
                response = await self._channel.unary_unary(details.method)(
                    request, timeout=context.time_remaining()
                )
            except grpc.aio.AioRpcError as error:
                await context.abort(error.code(), error.details())
            if self._armed and details.method.endswith("/PollWorkflowTaskQueue"):
                return await self._reordered(PollWorkflowTaskQueueResponse.FromString(response))
            if self._task.done() and details.method.endswith("/RespondQueryTaskCompleted"):
                self._armed = False
                self._query_answered.set()
            return response

        return grpc.unary_unary_rpc_method_handler(forward)

    async def _reordered(self, polled):
        if polled.HasField("query"):
            self._query_held.set()
            polled.history.CopyFrom((await self._task).history)
        elif polled.task_token:
            self._task.set_result(polled)
            await self._query_answered.wait()
        return polled.SerializeToString()
