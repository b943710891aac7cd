"""A result that is cut stays within the model's reach."""

import re

import pytest

from tests.support.agents import echo, scripted
from tests.support.histories import stored
from tests.support.vendor import VENDORS, Call, Overflow, Reply, Vendor
from tests.support.waiting import next_event
from toolbridge import Agent, Guard, Pending, tool
from toolbridge.testing import ScriptedModel, call

READ = "toolbridge_read"


def text(chars):
    """It ends with something to find."""
    return ("All is as usual. " * chars)[: chars - 25] + "The Code is 4111, truly.."


def id_in(result):
    return re.search(r'with id "(\w+)"', result)[1]


@tool(effect="read")
def report(chars: int) -> str:
    """Report."""
    return text(chars)


def searching(first):
    """Makes one call, looks for the code in its result, and answers with what it found."""

    def script(messages):
        if len(messages) == 1:
            return first
        latest = messages[-1].text
        return call(READ, id=id_in(latest), search="the code") if "[cut" in latest else latest

    return script


@pytest.mark.parametrize("name", VENDORS[:4])
async def test_the_model_reads_and_searches_what_the_guard_passed(launch, name):
    def respond(request):
        if request.turns < 2:
            return Reply(calls=[Call("report", {"chars": (10_000, 50_000)[request.turns]})])
        if request.turns > 2:
            return Reply("Done.")
        id = id_in(request.results[0].text)
        asked = [{"start": 49_975}, {"search": "the code"}, {"search": "(.*)"}, {"search": "usual"}]
        wrong = [{"start": 50_000}, {"id": "0" * 12}]
        return Reply(calls=[Call(READ, {"id": id, **args}) for args in asked + wrong])

    guard = Guard(result=lambda text, ctx: text.replace("4111", "****"))
    with Vendor(respond) as vendor:
        run = await launch(Agent("agent", vendor.model(name), tools=[report], guard=guard))
        whole, cut, end, found, none, many, *wrong = (await run.result()).calls
    assert (whole.result, vendor.rejections) == (text(10_000).replace("4111", "****"), [])
    assert cut.result.startswith(text(50_000)[:20_000] + "\n[cut: these are the first 20,000 of 50,000")
    assert [READ in request.tools for request in vendor.requests] == [False, False, True, True]
    assert end.result == "[Characters 49975 to 50000 of 50000]\nThe Code is ****, truly.."
    assert found.result.endswith("The Code is ****, truly..")
    assert (none.result.startswith("[No match"), "Search again with start=" in many.result) == (True, True)
    assert [made.outcome for made in wrong] == ["error", "error"]
    assert b"is 4111" not in await stored(run)


@pytest.mark.slow
@pytest.mark.hasty
async def test_with_a_store_a_result_of_megabytes_stays_out_of_history_and_in_its_own_run(
    store, client, serve
):
    def script(messages):
        asked = [m.text for m in messages if m.role == "user"][-1]
        if messages[-1].role == "tool":
            return messages[-1].text[-200:]
        return call("report", chars=3_000_000) if asked == "Go." else call(READ, id=asked, search="the code")

    await serve(scripted(script, report))
    chat, other = client.chat("agent"), client.chat("agent")
    id = id_in((await chat.send("Go.")).text)
    for _ in range(3):  # across continue-as-new
        assert "4111" in (await chat.send(id)).text
    assert len(await stored(chat)) < 300_000
    assert "no tool named" in (await other.send(id)).text


async def test_with_no_store_the_model_is_told_how_much_is_kept(launch):
    result = await (await launch(scripted(searching(call("report", chars=400_000)), report))).result()
    assert "of 400,000 characters. Only the first 280,000 are kept." in result.calls[0].result
    assert result.text == "[No match in characters 0 to 280000.]"


async def test_a_sub_agents_answer_is_within_reach(launch):
    writer = Agent("writer", ScriptedModel([text(30_000)])).as_tool(max_result_chars=1_000)
    result = await (await launch(scripted(searching(call("writer", task="Write.")), writer))).result()
    assert (len(result.calls[0].result) < 1_200, "4111" in result.text) == (True, True)


async def test_a_callbacks_result_is_within_reach(launch):
    @tool
    def export() -> Pending:
        """Export."""
        return Pending("Exporting.")

    run = await launch(scripted(searching(call("export")), export))
    await run.complete((await next_event(run, "pending")).call_id, result=text(30_000))
    assert "4111" in (await run.result()).text


async def test_what_reconcile_finds_is_within_reach(launch):
    @tool(reconcile=lambda args, ctx: text(30_000))
    def export() -> str:
        """Export."""
        raise ConnectionResetError

    assert "4111" in (await (await launch(scripted(searching(call("export")), export))).result()).text


async def test_a_result_that_overflows_the_window_is_cut_and_within_reach(launch):
    def respond(request):
        if len(request.raw) > 9_000:
            return Overflow()
        if request.turns == 1:
            return Reply(calls=[Call(READ, {"id": id_in(request.results[0].text), "search": "the code"})])
        return (
            Reply(request.results[0].text)
            if request.turns
            else Reply(calls=[Call("report", {"chars": 15_000})])
        )

    with Vendor(respond) as vendor:
        result = await (await launch(Agent("agent", vendor.model("chat"), tools=[report]))).result()
    assert (result.compacted, "4111" in result.text) == (True, True)


def test_the_built_in_tools_name_is_taken():
    with pytest.raises(ValueError, match="built-in tool's name"):
        scripted([], tool(name=READ)(echo.declaration.fn))
