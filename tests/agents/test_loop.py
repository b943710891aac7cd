import asyncio
import logging
import re
import threading
from datetime import timedelta

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowFailureError
from temporalio.common import RawValue

from tests.support.agents import Till, echo, scripted, unique
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import Agent, RunFailed, ToolbridgeError, ToolContext, ToolError, connect, tool
from toolbridge.providers.scripted import ScriptedCall
from toolbridge.records.messages import ToolResult
from toolbridge.temporal.devserver import free_port
from toolbridge.testing import call


def repeat_results(first_turn):
    """A model that makes its calls and then answers with what it was told."""

    def script(messages):
        results = [m.text for m in messages if isinstance(m, ToolResult)]
        return " | ".join(results) if results else first_turn

    return script


@pytest.mark.history
async def test_calls_run_together_and_their_results_keep_call_order(launch):
    second_ran = asyncio.Event()

    @tool(effect="read")
    async def relay(place: int):
        """Relay."""
        if place == 1:
            await second_ran.wait()
        second_ran.set()
        return f"runner {place}"

    run = await launch(scripted(repeat_results([call("relay", place=1), call("relay", place=2)]), relay))
    result = await run.result()
    assert (result.text, result.stopped, result.steps, result.errors) == ("runner 1 | runner 2", "done", 2, 0)
    assert [re.sub("[0-9a-f]{12}", "", c.id) for c in result.calls] == ["1-1-", "1-2-"]
    assert result.calls[0].arguments == {"place": 1}
    assert result.calls[0].duration > timedelta(0)


@pytest.mark.history
async def test_with_parallel_calls_off_a_call_waits_for_the_one_before_it(launch):
    till = Till(approval=True)
    turn = [call("pay", order="A", cents=1), call("echo", text="after")]
    run = await launch(scripted([turn, "Done."], till.tool, echo, parallel_calls=False))
    request = await request_of(run)
    await run.approve(request.id, by="reviewer-1")
    first, second = (await run.result()).calls
    assert first.attempts[0].ended_at <= second.attempts[0].started_at


async def test_each_turn_and_call_is_an_activity_named_for_what_it_is(launch):
    run = await launch(scripted([call("echo", text="hi"), "Done."], echo))
    made = (await run.result()).calls[0]
    scheduled = [
        (a.activity_type.name, a.activity_id, a.heartbeat_timeout.seconds, event.user_metadata.summary.data)
        async for event in run.handle.fetch_history_events()
        if (a := event.activity_task_scheduled_event_attributes).activity_id
    ]
    expected = [
        ("toolbridge.model", "1-model", 5),
        ("echo", made.id, 5),
        ("toolbridge.model", "2-model", 5),
    ]
    assert [row[:3] for row in scheduled] == expected
    assert re.search(rb"Step 1.*echo.*hi", scheduled[1][3])


@pytest.mark.history
async def test_every_failure_comes_back_as_a_result_that_says_what_to_mend(launch):
    ran = []

    @tool(effect="read", timeout=timedelta(seconds=0.2), attempts=2)
    async def fail(how: str):
        """Fail."""
        ran.append(how)
        if how == "hang":
            await asyncio.Event().wait()
        errors = {"tool": ToolError("Use A-1."), "key": KeyError("A-9"), "exit": SystemExit(1)}
        raise errors.get(how, OSError("password=hunter2"))

    calls = [call("fial"), call("fail", how=1), ScriptedCall(name="fail", arguments='{"how": "')]
    calls += [call("fail", how=how) for how in ("tool", "key", "hang", "crash", "exit")]
    result = await (await launch(scripted([calls, "Sorry."], fail, echo))).result()
    assert [c.result for c in result.calls] == [
        "There is no tool named 'fial'. The tools are: fail, echo.",
        "Invalid arguments, so it was not run. how: 1 is not of type 'string'",
        "Invalid arguments, so it was not run. Not complete JSON (Unterminated string starting at: "
        "line 1 column 9 (char 8)). Send one whole JSON object.",
        "Use A-1.",
        "'A-9'",
        "It timed out after 0.2 s. Try later, or do without it.",
        "It failed with OSError. Try later, or do without it.",
        "It failed with RuntimeError. Try later, or do without it.",
    ]
    assert (result.errors, result.stopped) == (8, "done")
    assert sorted(ran) == ["crash", "crash", "exit", "exit", "hang", "hang", "key", "tool"]
    assert "hunter2" in result.calls[6].attempts[0].detail


async def test_a_read_that_recovers_is_no_error(launch):
    till = Till(OSError(), effect="read")
    result = await (await launch(scripted([call("pay", order="A", cents=1), "Done."], till.tool))).result()
    assert (result.errors, [ctx.attempt for _, _, ctx in till.runs]) == (0, [1, 2])


async def test_the_context_reaches_tools_and_not_the_model(launch):
    seen = []

    @tool(effect="read")
    def whoami(ctx: ToolContext):
        """Who."""
        seen.append((ctx, threading.current_thread()))

    def script(messages):
        return call("whoami") if len(messages) == 1 else repr(messages)

    run = await launch(scripted(script, whoami), context={"customer": "c-secret"})
    result = await run.result()
    ((ctx, thread),) = seen
    assert (ctx.context, ctx.workflow_id, ctx.call_id) == (
        {"customer": "c-secret"},
        run.id,
        result.calls[0].id,
    )
    assert thread is not threading.main_thread()
    assert "c-secret" not in result.text


@pytest.mark.history
async def test_max_steps_is_a_hard_cap_and_keeps_the_record(launch):
    run = await launch(scripted(lambda messages: call("echo", text="again"), echo, max_steps=3))
    result = await run.result()
    assert (result.stopped, result.steps, result.text) == ("max_steps", 3, "")
    assert len({c.id for c in result.calls}) == 3
    status = await run.status()
    assert (status.state, status.stopped, status.steps) == ("completed", "max_steps", 3)


async def test_starting_an_id_again_finds_the_same_run(client, serve):
    till, id = Till(approval=True), unique()
    await serve(scripted([call("pay", order="A", cents=1), "Done."], till.tool))
    first = await client.start("agent", "Pay.", id=id, context={"a": 1})
    request = await request_of(first)
    await (await client.start("agent", "Pay.", id=id, context={"a": 1})).approve(request.id, by="reviewer-1")
    result = await first.result()
    assert await (await client.start("agent", "Pay.", id=id, context={"a": 1})).result() == result
    assert len(till.runs) == 1
    for prompt, context in [("Pay twice.", {"a": 1}), ("Pay.", {"a": 2})]:
        with pytest.raises(ToolbridgeError, match="exists, with another"):
            await client.start("agent", prompt, id=id, context=context)


@pytest.mark.slow
async def test_a_tool_runs_only_on_its_own_queue(client, serve):
    till = Till(queue="payments")
    agent = scripted([call("pay", order="A", cents=1), "Done."], till.tool)
    queue = f"{client.settings.queue_prefix}payments"
    await serve(agent, queues=[client.settings.task_queue])
    run = await client.start("agent", "Pay.")
    stalled = await next_event(run, "stalled")
    assert f"No worker is taking work from the queue {queue!r}. Start one with" in stalled.text
    assert not till.runs
    await serve(agent, queues=[queue])
    assert (await run.result()).calls[0].result == "paid 1"


async def test_a_worker_for_a_tool_queue_needs_no_model_key(client, serve):
    agent = Agent("agent", "anthropic", tools=[Till(queue="payments").tool])
    await serve(agent, queues=[f"{client.settings.queue_prefix}payments"])
    with pytest.raises(ToolbridgeError, match="ANTHROPIC_API_KEY is not set"):
        await serve(agent)
    with pytest.raises(ToolbridgeError, match="Nothing runs on the queue 'paymnets'"):
        await serve(agent, queues=["paymnets"])


@pytest.mark.history
@pytest.mark.slow
async def test_an_unknown_agent_fails_the_run_and_names_the_known_ones(client, serve):
    await serve(scripted(["Hi."]))
    with pytest.raises(RunFailed, match=r"No agent is named 'agnet'.*serves: agent"):
        await (await client.start("agnet", "Hi.")).result()


@pytest.mark.slow
async def test_waiting_on_a_queue_with_no_worker_says_so(client, caplog):
    waiting = asyncio.create_task((await client.start("agent", "Hi.")).result())
    with caplog.at_level(logging.WARNING):
        await eventually(lambda: "Start one with `toolbridge worker APP`" in caplog.text)
    waiting.cancel()


async def test_an_unreachable_server_and_an_unknown_run_say_what_to_do(client):
    with pytest.raises(ToolbridgeError, match="Start it with `toolbridge dev`"):
        await connect(f"127.0.0.1:{free_port()}")
    for asking in (client.run("nope").result(), client.run("nope").approve("r", by="reviewer-1")):
        with pytest.raises(ToolbridgeError, match="There is no run 'nope'"):
            await asking


def raw(data, encoding=b"json/plain"):
    return RawValue(Payload(metadata={"encoding": encoding}, data=data))


async def test_no_input_leaves_a_workflow_task_failing(client, serve):
    await serve(scripted(["Hi."]))
    inputs = [[], [None], ["Hi"], [{"agent": "agent"}], [{"agent": "agent", "promt": "Hi"}], [1, 2], [b"x"]]
    for args in [*inputs, [raw(b"{")], [raw(b"[" * 10_000)], [raw(b"\xff", b"odd")]]:
        queue = client.settings.task_queue
        handle = await client.temporal.start_workflow(
            "toolbridge.run", args=args, id=unique(), task_queue=queue
        )
        with pytest.raises(WorkflowFailureError) as failure:
            await handle.result()
        assert failure.value.cause.type == "BadInput"


async def test_a_run_started_by_hand_from_temporal_works(client, serve):
    await serve(scripted(["Hello."]))
    given, id = {"agent": "agent", "prompt": "Hi"}, unique()
    await client.temporal.start_workflow(
        "toolbridge.run", given, id=id, task_queue=client.settings.task_queue
    )
    assert (await client.run(id).result()).text == "Hello."


@pytest.mark.slow
async def test_a_run_can_be_read_with_no_worker_up(client):
    from toolbridge.worker import serve

    async with serve(client, [scripted([call("pay", order="A", cents=1)], Till(approval=True).tool)]):
        run = await client.start("agent", "Pay.")
        request = await request_of(run)
    assert (await run.status()).requests == [request]
    assert [event.kind for event in await story(run)] == ["message", "turn", "request"]


async def test_runs_are_listed_by_agent_and_state(client, serve):
    name = unique("agent")
    agent = scripted([call("pay", order="A", cents=1), "Done."], Till(approval=True).tool)
    agent.name = name
    await serve(agent)
    waiting, denied = [await client.start(name, f"Request {n}") for n in (1, 2)]
    await denied.deny((await request_of(denied)).id, by="reviewer-1")

    async def listed(**filters):
        return [(r.id, r.title, r.state, r.stopped) for r in await client.runs(agent=name, **filters)]

    rows = [(waiting.id, "Request 1", "waiting", None), (denied.id, "Request 2", "completed", "done")]

    async def settled():
        return await listed() == rows

    await eventually(settled)
    assert (await listed(state="waiting"), await listed(limit=1, offset=1)) == (rows[:1], rows[1:])
    assert await client.runs(agent="x' OR 'a'='a") == []


async def test_a_long_result_is_cut_with_a_note(launch):
    @tool(effect="read", max_result_chars=100)
    def wordy():
        """Talk."""
        return "x" * 1100

    (made,) = (await (await launch(scripted([call("wordy"), "Done."], wordy))).result()).calls
    assert made.result.startswith("x" * 100 + "\n[cut: these are the first 100 of 1,100 characters.")
