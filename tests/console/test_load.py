"""A console stays within Temporal's limit on visibility calls, however many tabs are open."""

import asyncio
import time

import pytest

from tests.support.agents import Till, scripted
from tests.support.waiting import request_of
from toolbridge.temporal.devserver import DevServer
from toolbridge.testing import call

TABS, SECONDS = 50, 10


@pytest.fixture
def marked_server():
    with DevServer(config={"frontend.namespaceRPS.visibility": "10"}) as running:
        yield running


@pytest.mark.slow
async def test_fifty_tabs_make_under_three_visibility_calls_a_second(client, serve, http, env):
    await serve(scripted([call("pay", order="A", cents=5)], Till(approval=True).tool))
    for number in range(25):
        await request_of(await client.start("agent", "Go", context={"customer": f"c-{number}"}))
    viewer, calls = http("viewer-3"), []
    paths = [f"{'/' if n % 5 else '/runs'}?search=c-{n // 2}" for n in range(TABS - 2)] + ["/", "/runs"]
    await asyncio.gather(*map(viewer.get, paths))

    service = client.temporal.workflow_service
    for name in ("list_workflow_executions", "count_workflow_executions"):

        async def counted(*args, real=getattr(service, name), **options):  # noqa: B008
            calls.append(time.monotonic())
            return await real(*args, **options)

        env.setattr(service, name, counted)

    async def tab(path):
        while time.monotonic() < began + SECONDS:
            await asyncio.sleep(2)  # as a page does between refreshes
            shown = await viewer.get(path, headers={"X-Live": "1"})
            assert (shown.status_code, "customer" in shown.text) == (200, True)

    began = time.monotonic()
    await asyncio.gather(*map(tab, paths))
    rate = len(calls) / (time.monotonic() - began)
    print(f"{rate:.2f} visibility calls a second")
    assert 0.3 < rate < 3
