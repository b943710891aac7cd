import json

import pytest

from tests.support.waiting import request_of


@pytest.fixture
def refund(client):
    """`await refund(tool)` starts a refund and approves it."""

    async def start(tool, *, approve=True, order="A", **plan):
        run = await client.start("refunds", json.dumps({"tool": tool, "order": order, "cents": 5400, **plan}))
        if approve:
            await run.approve((await request_of(run)).id, by="reviewer-1")
        return run

    return start
