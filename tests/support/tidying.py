"""Lists span a namespace, so what one test leaves on a shared server would decide the next one."""

from contextlib import suppress

from temporalio.client import Client
from temporalio.converter import DataConverter
from temporalio.service import RPCError

import toolbridge
from tests.support.waiting import eventually
from toolbridge.settings import Settings
from toolbridge.temporal.converter import with_records


async def tidy(address):
    temporal = await Client.connect(address, data_converter=with_records(DataConverter.default))

    async def none_open():  # the list lags, so ending them is not enough
        running = [run async for run in temporal.list_workflows("ExecutionStatus = 'Running'")]
        for run in running:
            with suppress(RPCError):
                await temporal.get_workflow_handle(run.id).terminate()
        return not running

    await eventually(none_open)
    unreadable = [
        run.id for run in await toolbridge.Client(temporal, Settings()).runs(limit=5) if run.unreadable
    ]
    assert not unreadable, "A test that uses a key or a codec needs the mark `own_server`."
