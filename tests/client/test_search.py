"""Finding runs and requests, from Python, the command line and the API."""

import base64
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest, RemoveSearchAttributesRequest

from tests.cli.invoking import cli, cli_json
from tests.plugin.test_plugin import Team
from tests.support.agents import Till, echo, scripted, unique
from tests.support.waiting import eventually, request_of
from toolbridge import RunFailed, ToolbridgeError, connect
from toolbridge.records import names
from toolbridge.testing import call


def by_prompt(messages):
    if len(messages) > 1:
        return "Done."
    return call("pay", order="A", cents=5) if messages[0].text == "pay" else call("echo", text="x")


async def ids(listed):
    return {getattr(row, "workflow_id", row.id) for row in await listed}


async def index_of(run):
    return (await run.handle.describe()).raw_info.search_attributes.indexed_fields[names.INDEX_ATTRIBUTE].data


@pytest.mark.slow
async def test_runs_and_requests_are_found_by_each_filter(client, serve):
    await serve(scripted(by_prompt, echo, Till(approval=True).tool))
    customer, today = unique("c"), datetime.now(UTC).date()
    context = {"customer": customer, "tier": 2, "orders": [{"id": f"O-{customer}"}], "_token": "s3cret"}
    waiting = await client.start("agent", "pay", context=context)
    done = await client.start(
        "agent", "echo", context={"customer": customer}, id=f'{unique()} it\'s \\ "x" %'
    )
    crowded = await client.start("agent", "echo", context={"all": [f"{customer}-{n}" for n in range(99)]})
    await request_of(waiting)
    await done.result()
    await eventually(lambda: client.runs(search=done.id, ending="done"))
    await eventually(lambda: client.pending(search=waiting.id))

    both, mine = {waiting.id, done.id}, {"context": {"customer": customer}}
    for wanted, found in [
        ({"search": f"{customer.upper()} "}, both | {crowded.id}),
        ({"search": f" Customer = {customer.upper()}"}, both),
        ({"search": f"customer={customer[:-1]}"}, set()),
        ({"search": f"PAY {customer[3:-2]}"}, {waiting.id}),
        ({"search": waiting.id.upper()}, {waiting.id}),
        ({"search": f"O-{customer}"}, {waiting.id}),
        ({"search": done.id}, {done.id}),
        ({"search": f"{customer}-98"}, {crowded.id}),
        ({"search": "s3cret"}, set()),
        ({"search": "x') OR WorkflowId != ('"}, set()),
        ({"context": {"customer": customer, "tier": "2"}}, {waiting.id}),
        ({"context": {"tier": customer}}, set()),
        (mine | {"tool": "echo"}, {done.id}),
        (mine | {"tool": "pay"}, {waiting.id}),
        (mine | {"agent": "other"}, set()),
        (mine | {"since": today, "until": today + timedelta(1)}, both),
        (mine | {"until": today - timedelta(1), "since": today + timedelta(1)}, both),
        (mine | {"until": today - timedelta(1)}, set()),
    ]:
        assert await ids(client.runs(**wanted)) == found, wanted
        assert await ids(client.pending(**wanted)) == found & {waiting.id}, wanted
    assert (await client.runs(search=customer)).caveat is None
    newest = await client.start("unserved", "Go")
    await eventually(lambda: client.runs(search=newest.id, scan=1))
    whole, part = [await client.runs(search=text, scan=1) for text in (customer.upper(), customer[3:])]
    assert (both <= {run.id for run in whole}, {run.id for run in part} & both) == (True, set())
    assert "The rest are found only by a whole ID" in part.caveat
    assert "add --scan 5" in (await cli("list", "--search", customer[3:], "--scan", "1")).stderr
    with pytest.raises(ToolbridgeError, match="is hidden"):
        await client.runs(context={"_token": "s3cret"})

    assert customer.encode() not in await index_of(waiting)
    del context["_token"]
    [listed] = await cli_json("list", "-c", f"customer={customer}", "--state", "waiting")
    [request] = await cli_json("approvals", "--search", customer, "--tool", "pay", "--kind", "approval")
    assert (
        listed["context"] == request["context"] == (await cli_json("show", waiting.id))["context"] == context
    )
    assert f"customer={customer} tier=2" in (await cli("show", waiting.id)).stdout
    assert "max_cost" in (await cli("list", "--ending", "asleep", code=1)).stderr


@pytest.mark.slow
async def test_filters_find_a_chat_whose_latest_message_got_no_answer(client, serve):
    def instructions(ctx):
        if ctx.prompt == "break":
            raise RuntimeError
        return "Help."

    await serve(scripted(lambda messages: "Hello.", instructions=instructions))
    chat = client.chat("agent")

    async def is_listed_only_under(*wanted):
        filters = [
            {"state": "failed"},
            {"ending": "unanswered"},
            {"state": "running"},
            {"state": "completed"},
        ]

        async def agrees():
            found = [each for each in filters if await client.runs(search=chat.id, **each)]
            return [next(iter(each.values())) for each in found] == list(wanted)

        await eventually(agrees)

    for text, listed in [
        ("break", ["failed", "unanswered"]),
        ("Hi", []),
        ("break", ["failed", "unanswered"]),
    ]:
        with suppress(RunFailed):
            await chat.send(text)
        await is_listed_only_under(*listed, "running")
    await chat.close()
    await is_listed_only_under("failed", "unanswered")


async def test_a_child_of_a_teams_workflow_is_found_by_its_context(client):
    team = Team(scripted(["Done."]))
    async with team.working():
        parent, id = await team.complain()
        await parent.result()
    [found] = await eventually(lambda: client.runs(search=id, context={"who": "c-1"}))
    assert found.context == {"who": "c-1"}


@pytest.mark.own_server
async def test_digests_are_keyed_and_search_outlives_a_change_of_keys(env):
    first, second = (f"k{n}:{base64.b64encode(bytes([n]) * 32).decode()}" for n in (1, 2))
    runs = []
    for keys in ("", first, f"{second},{first}"):
        env.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", keys)
        client = await connect()
        runs.append(await client.start("agent", "Go", context={"customer": "c-47"}))
        await client.start("agent", "Go", context={"customer": "c-48"})
    assert len({await index_of(run) for run in runs}) == 3

    async def all_found():
        return await ids(client.runs(search="c-47")) == {run.id for run in runs}

    await eventually(all_found)
    env.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", first)
    assert "of 2 runs that cannot be read here" in (await (await connect()).runs(search="c-47")).caveat


@pytest.mark.own_server
@pytest.mark.slow
async def test_a_namespace_with_no_room_for_the_index_works_and_says_what_search_needs(client, serve, caplog):
    operator, kind = client.temporal.operator_service, IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD_LIST
    await operator.remove_search_attributes(
        RemoveSearchAttributesRequest(namespace="default", search_attributes=[names.INDEX_ATTRIBUTE])
    )
    await operator.add_search_attributes(
        AddSearchAttributesRequest(
            namespace="default", search_attributes=dict.fromkeys(["A", "B", "C"], kind)
        )
    )
    await serve(scripted(by_prompt, Till(approval=True).tool))
    assert "--name ToolbridgeIndex --type KeywordList" in caplog.text
    run = await client.start("agent", "pay", context={"customer": "c-47"})
    [request] = await eventually(lambda: client.pending(search="c-47"))
    assert await ids(client.runs(search=run.id)) == {run.id}
    assert await ids(client.runs(search="c-47")) == {run.id}
    assert "--name ToolbridgeIndex" in (await client.runs(search="c-47", scan=1)).caveat
    with pytest.raises(ToolbridgeError, match="--name ToolbridgeIndex"):
        await client.runs(context={"customer": "c-47"})
    await run.approve(request.id, by="reviewer-1")
    assert (await run.result()).text == "Done."
