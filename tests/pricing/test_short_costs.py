"""A cost that lacks something says so, and `max_cost` cannot be escaped by losing usage."""

import pytest

from tests.cli.invoking import cli
from tests.support.agents import echo
from tests.support.resetting import reset_to
from tests.support.vendor import Call, Reply, Vendor, in_order
from tests.support.waiting import eventually
from toolbridge import Agent
from toolbridge.records import names
from toolbridge.records.usage import Usage

USED = Usage(input_tokens=1000)


@pytest.mark.own_server
async def test_a_reset_run_says_that_its_cost_is_short(client, launch):
    with Vendor(lambda request: Reply("Done.", usage=USED)) as vendor:
        run = await launch(Agent("agent", vendor.model("openai")))
        whole = await run.result()
        await reset_to(run, names.MODEL)
        again = await run.result()
    assert (len(vendor.requests), again.cost, whole.spend.short, again.spend.short) == (
        2,
        whole.cost,
        False,
        True,
    )

    async def totals():
        rows = await client.costs()
        return [(rows.partial_runs, row.spend.cost) for row in rows if row.spend.short]

    assert await eventually(totals) == [(1, whole.cost)]
    (listed,) = await client.runs()
    assert (listed.spend.short, listed.own_spend.short, (await run.status()).spend.short) == (True,) * 3
    for words in (["costs"], ["list"], ["show", run.id]):
        assert "least" in (await cli(*words)).stdout


async def test_an_attempt_whose_usage_is_lost_counts_toward_max_cost(client, serve):
    def broken():
        yield "Lost. "
        raise ConnectionAbortedError

    looks = Reply(calls=[Call("echo", {"text": "a"})], usage=USED)
    with Vendor(in_order(Reply("One.", usage=USED), looks, Reply(broken()), Reply("Too late."))) as vendor:
        await serve(Agent("agent", vendor.model("openai"), tools=[echo]))
        turn = (await (await client.start("agent", "Go.")).result()).cost
        result = await (await client.start("agent", "Go.", max_cost=turn * 2)).result()
    assert (result.stopped, result.cost, result.spend.short, len(vendor.requests)) == (
        "max_cost",
        turn,
        True,
        3,
    )
