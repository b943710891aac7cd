"""A tenant's client reaches nothing of another's."""

import asyncio
import hashlib

import pytest

from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, by_order, scripted, unique
from tests.support.tickets import answer, clerk, ticket
from tests.support.waiting import eventually, request_of
from toolbridge import File, NoSuchRun, ToolbridgeError, ToolContext, connect_sync, tool
from toolbridge.client.client import confined
from toolbridge.client.keys import Digest
from toolbridge.records.tenants import Reach
from toolbridge.store.files import load_file
from toolbridge.store.objects import Store
from toolbridge.testing import Harness, call

pytestmark = pytest.mark.usefixtures("store")


async def records_of(client):
    return [record async for record in client.audit()]


@pytest.mark.slow
async def test_lists_costs_keys_and_the_archive_are_a_tenants_own(client, serve, store):
    """Their names differ only by case, which SQLite's visibility store ignores."""
    await serve(clerk(Till(key=by_order).tool, Till(name="gated", approval=True).tool))
    name = unique("shop")
    ours, theirs = client.tenant(name), client.tenant(name.upper())
    for each, cents in ((theirs, 2), (ours, 1)):
        await answer(each, "A", cents, id="paid")
        await request_of(await ticket(each, "B", cents, tool="gated", id="waits"))
    await answer(theirs, "only-theirs")

    async def all_is_listed():
        counts = [(len(await each.pending()), len(await each.keys())) for each in (ours, theirs)]
        return counts == [(1, 1), (1, 2)] and len(await records_of(client)) == 3

    await eventually(all_is_listed)
    assert [request.args["cents"] for request in await ours.pending(limit=5)] == [1]
    assert {run.id for run in await ours.runs()} == {f"tenant:{name}:paid", f"tenant:{name}:waits"}
    assert [run.tenant for run in await ours.runs(search="paid", scan=1)] == [name]
    assert sum(row.spend.turns for row in await ours.costs()) == 3
    assert [held.tenant for held in await ours.keys(search="A", tool="pay")] == [name]
    assert await ours.keys(search="only-theirs", tool="pay") == []

    [key] = await theirs.keys(search="only-theirs")
    assert (await ours.key("pay", Digest(key.key))).state == "free"
    with pytest.raises(ToolbridgeError, match="Nothing holds this key"):
        await ours.forget("pay", Digest(key.key), by="lead-1", reason="It is not ours.")
    with pytest.raises(NoSuchRun):
        await ours.run(f"tenant:{name.upper()}:paid").status()
    with pytest.raises(ToolbridgeError, match="does not reach"):
        ours.tenant(name.upper())

    for path in store.glob("audit/**/*.json"):
        if name.upper() in path.read_text():
            path.write_text("damaged")
    assert [record.tenant for record in await records_of(ours)] == [name]
    assert await records_of(confined(client, Reach.of([None]))) == []

    listed = await asyncio.to_thread(lambda: connect_sync().tenant(name).pending())
    assert [request.tenant for request in listed] == [name]
    for command, count in ((["list"], 2), (["approvals"], 1), (["keys", "list"], 1), (["audit"], 1)):
        assert [row["tenant"] for row in await cli_json(*command, "--tenant", name)] == [name] * count
    assert "cannot be a tenant" in (await cli("list", "--tenant", "", code=2)).output


async def test_a_file_is_its_tenants_own(client, serve, store):
    @tool(effect="read")
    async def look(ctx: ToolContext) -> str:
        """Read the file."""
        return f"{ctx.tenant}: {(await ctx.files[0].read_async()).decode()}"

    await serve(agent := scripted([call("look"), "Done."], look))
    files, digest = [File(b"invoice", name="a.txt")], hashlib.sha256(b"invoice").hexdigest()
    run = await client.tenant("north").start("agent", "Go.", files=files)
    assert (await run.result()).calls[0].result == "north: invoice"
    anywhere = Store(store.as_uri(), None)
    found = [await load_file(anywhere.for_run(id), digest) for id in (run.id, "tenant:North:x", "x")]
    assert found == [b"invoice", None, None]
    tested = await Harness(client.temporal.service_client.config.target_host).run(
        agent, "Go.", files=files, tenant="south"
    )
    assert tested.calls[0].result == "south: invoice"


@pytest.mark.slow
async def test_only_the_operator_pauses_or_resumes_all_tenants(client, serve):
    await serve(clerk(Till().tool))
    north, plain = client.tenant("north"), confined(client, Reach.of([None]))
    await plain.pause(by="lead-1", reason="Ours alone.")
    assert (await answer(north), await north.pauses()) == ("paid 1", [])
    await client.resume(by="lead-1")
    await client.pause(by="lead-1", reason="The bank is down.")
    for each in (north, plain):
        assert [pause.reason for pause in await each.pauses()] == ["The bank is down."]
        with pytest.raises(ToolbridgeError, match="holds for all tenants"):
            await each.resume(by="lead-2")
    with pytest.raises(ToolbridgeError, match="Say which tenant this is for: north, south"):
        await confined(client, Reach.of(["north", "south"])).resume(by="lead-2")
    await client.resume(by="lead-1")


async def test_a_reviewer_is_given_named_tenants_or_all_or_none():
    async def reach():
        [listed] = await cli_json("reviewers", "list")
        return listed["tenants"], listed["all_tenants"]

    await cli("reviewers", "add", "lead-1", "--tenant", "north", "--tenant", "south")
    await cli("reviewers", "change", "lead-1", "--group", "finance")
    await cli("reviewers", "change", "lead-1", "--tenant", "a:b", code=1)
    await cli("reviewers", "change", "lead-1", "--tenant", "east", "--all-tenants", code=2)
    assert await reach() == (["north", "south"], False)
    for option, given in (("--all-tenants", ([], True)), ("--no-tenants", ([], False))):
        await cli("reviewers", "change", "lead-1", option)
        assert await reach() == given
