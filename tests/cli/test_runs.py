"""`run`, `chat`, `list`, `show`, `cancel` and `costs`, with no terminal."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, echo, scripted, unique
from tests.support.vendor import Failure, Reply, Vendor, in_order
from tests.support.waiting import eventually, request_of
from toolbridge import Agent, Approval, ToolContext, tool
from toolbridge.records.usage import Usage
from toolbridge.testing import ScriptedModel, call

PAY = call("pay", order="A-1", cents=500)


async def test_run_shows_each_step_and_the_answer_once(serve):
    await serve(scripted([call("echo", text="ping"), "It said ping."], echo))
    done = await cli("run", "agent", "Try it", "--id", id := unique())
    assert done.stdout.splitlines() == [
        "     user  Try it",
        '   step 1  echo {"text": "ping"}',
        "       ok  echo: ping",
        "    agent  It said ping.",
        "done: 2 steps, 1 call, 0 errors; 0 tokens in, 0 out; cost $0",
    ]
    assert f"/namespaces/default/workflows/{id}" in done.stderr
    assert (await cli("run", "agent", "Try it", "--id", id)).stdout == done.stdout
    assert "another agent, prompt" in (await cli("run", "agent", "Other", "--id", id, code=1)).stderr


async def test_json_is_all_that_standard_output_holds_and_context_reaches_tools(serve):
    @tool(effect="read")
    def whoami(ctx: ToolContext) -> dict:
        """Say who asks."""
        return dict(ctx.context)

    await serve(scripted([call("whoami"), "Done."], whoami))
    result = await cli_json("run", "agent", "Go", "-c", "customer=a=b", "-c", '{"tier": 2}')
    assert (result["text"], result["stopped"], result["cost"]) == ("Done.", "done", "0")
    assert json.loads(result["calls"][0]["result"]) == {"customer": "a=b", "tier": 2}
    assert await cli_json("show", result["id"], "--follow") == result


async def test_a_run_that_stops_short_or_fails_has_its_own_exit_code(serve):
    with Vendor(in_order(Failure(401, "Bad key"))) as vendor:
        await serve(
            scripted(lambda _: call("echo", text="again"), echo, max_steps=2),
            Agent("keyless", vendor.model("chat")),
        )
        assert (await cli_json("run", "agent", "Go", code=4))["stopped"] == "max_steps"
        failed = await cli_json("run", "keyless", "Go", code=1)
    assert ("Bad key" in failed["error"], failed["stopped"]) == (True, None)


@pytest.mark.slow
async def test_with_no_terminal_run_prints_the_command_that_decides(client, serve):
    await serve(scripted([PAY, "Paid."], Till(approval=True).tool))
    id = (await cli_json("run", "agent", "Go", "--detach", "--id", f"{unique()} b"))["id"]
    request = await request_of(client.run(id))
    assert f"toolbridge approve {request.id} --run '{id}'" in (await cli("show", id)).stdout

    following = asyncio.create_task(cli("show", id, "--follow", code=1))
    await client.run(id).cancel()
    assert (await following).stderr == "Error: The run was cancelled.\n"


@pytest.mark.slow
async def test_cancel_withdraws_a_request_and_says_when_it_is_too_late(launch):
    till = Till(approval=True)
    run = await launch(scripted([PAY], till.tool))
    await request_of(run)
    await cli("cancel", run.id)
    await cli("show", run.id, "--follow", code=1)
    assert "already ended: it is cancelled" in (await cli("cancel", run.id, code=1)).stderr
    assert till.paid == []


@pytest.mark.slow
async def test_show_prints_each_calls_audit_record(launch):
    approval = Approval(preview=lambda args, ctx: f"Pay {args.cents} cents.", quorum=2)
    run = await launch(
        scripted([PAY, "Paid."], Till(OSError("line down"), effect="idempotent", approval=approval).tool)
    )
    first = await request_of(run)
    await run.approve(first.id, by="reviewer-1", args={"order": "A-1", "cents": 400})
    second = await request_of(run, but=[first])
    await cli("approve", second.id, "--run", run.id, "--by", "reviewer-1", code=1)
    await run.approve(second.id, by="reviewer-2")
    [made] = (await run.result()).calls

    rest = (await cli("show", run.id)).stdout
    for words in [
        f"{made.id}, asked by scripted:script for agent",
        *("Pay 500 cents.", '"cents":500', "0 of 2 approvals", first.id),
        *("reviewer-1 edited the arguments", "Pay 400 cents.", second.id),
        *('counted  reviewer-1: approve {"args":{"order":"A-1","cents":400}}, sent 2', "Vote 1 of 2"),
        *("refused  reviewer-1: approve", "it takes someone else"),
        "reviewer-1 and reviewer-2 approved it.",
        *("attempt  unknown", "line down", "attempt  ok", "paid 400", "cost $0"),
    ]:
        _, found, rest = rest.partition(words)
        assert found, words
    shown = await cli_json("show", run.id)
    assert (shown["state"], shown["calls"]) == ("completed", [made.model_dump(mode="json")])


@pytest.mark.slow
async def test_list_and_costs_total_priced_and_unpriced_turns(client, serve, terminal):
    Path("prices.json").write_text('{"priced": {"input": 2.00, "output": 10.00}}')
    name = unique("agent")
    with Vendor(in_order(Reply("Hi", usage=Usage(input_tokens=900, output_tokens=60)))) as vendor:
        await serve(Agent(name, vendor.model("chat:priced")), Agent(f"{name}-2", vendor.model("chat:other")))
        assert "900 tokens in, 60 out; cost $0.0024" in (await cli("run", name, "One")).stdout
        await cli("run", name, "Two")
        assert "cost unpriced" in (await cli("run", f"{name}-2", "Three")).stdout

    async def listed():
        ended = [run for run in await client.runs(state="completed") if run.agent.startswith(name)]
        return len(ended) == 3

    await eventually(listed)
    assert [run["title"] for run in await cli_json("list", "--agent", name)] == ["Two", "One"]
    assert await cli_json("list", "--agent", name, "--state", "waiting") == []
    row = (await cli("list", "--agent", name, "--limit", "1")).stdout.splitlines()[1].split()
    assert (row[1], row[2], row[-2], row[-1]) == (name, "done", "$0.0024", "Two")

    costs = await cli_json("costs")
    mine = [(r["model"], r["turns"], r["cost"]) for r in costs["rows"] if r["agent"].startswith(name)]
    assert [(model, turns, cost and float(cost)) for model, turns, cost in mine] == [
        ("chat:priced", 2, 0.0048),
        ("chat:other", 1, None),
    ]
    assert costs["total"]["cost"] is None
    narrow = terminal("costs", columns=40)  # nothing in a table is cut to fit
    await narrow.shows(rf"{name} +chat:priced +2 +1,800 +0 +0 +120 +0 +\$0\.0048")
    await narrow.shows(r"Total .* \+ \d+")
    assert (await cli_json("costs", "--since", "2999-01-01"))["rows"] == []


@pytest.mark.slow
async def test_a_piped_chat_answers_each_line_and_can_be_rejoined_until_closed(serve):
    await serve(scripted(lambda messages: f"{len(messages)}: {messages[-1].text}"))
    chat = ("chat", "agent", "--id", unique())
    first = await cli(*chat, "--json", input="one\n\ntwo\n")
    assert [json.loads(line)["text"] for line in first.stdout.splitlines()] == ["1: one", "3: two"]
    again = await cli(*chat, input="three\n/close\nignored\n")
    said = [line.partition("agent  ")[2] or line.strip() for line in again.stdout.splitlines()]
    assert said == ["user  one", "1: one", "user  two", "3: two", "user  three", "5: three"]
    await cli("show", chat[-1], "--follow")
    assert "is closed" in (await cli(*chat, input="four\n", code=1)).stderr


async def test_a_chat_that_is_rejoined_while_it_waits_is_followed_to_its_answer(client, serve):
    await serve(scripted([PAY, "Paid."], Till(approval=True).tool))
    chat = client.chat("agent")
    await chat.submit("Pay")
    request = await request_of(chat)
    rejoined = asyncio.create_task(cli("chat", "agent", "--id", chat.id, input=""))
    await chat.approve(request.id, by="reviewer-1")
    assert (await rejoined).stdout.endswith("agent  Paid.\n")


@pytest.mark.slow
@pytest.mark.parametrize("on_terminal", [False, True])
async def test_outside_text_is_never_markup_or_an_escape(client, serve, env, on_terminal):
    hostile = "[bold]x[/] :smile: \x1b]0;t\x07\x1b[2J\x9b\u202e\r\n  decided  forged"
    if on_terminal:
        env.setenv("TTY_COMPATIBLE", "1")  # Rich then writes its own escapes, as it would to a terminal

    @tool(approval=Approval(preview=lambda args, ctx: hostile))
    def act(text: str) -> str:
        """Act."""
        return hostile

    name = unique("agent")
    await serve(
        Agent(name, ScriptedModel([[call("act", text=hostile), call(hostile)], hostile]), tools=[act])
    )
    run = await client.start(name, hostile)
    request = await request_of(run)
    await eventually(client.pending)
    shown = [await cli("approvals"), await cli("list", "--agent", name)]
    await cli("approve", request.id, "--by", hostile)
    shown += [await cli("show", run.id, *more) for more in (["--follow"], [], ["--json"])]
    for output in (done.output for done in shown):
        assert "[bold]x[/] :smile:" in output
        for escape in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\u202e", "\n  decided  forged"):
            assert escape not in output


async def test_emoji_and_hard_spaces_in_prose_are_not_spelt_out(serve):
    await serve(scripted(["54\u202fUSD \u2764\ufe0f"]))
    assert "agent  54 USD \u2764\n" in (await cli("run", "agent", "Go")).stdout
