"""Running and replaying agents in a test."""

import json
from pathlib import Path

import pytest

from tests.cli.invoking import cli
from tests.support.agents import Till, echo, scripted
from tests.support.vendor import Call, Failure, Reply, Vendor, in_order
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import Agent, Approval, RunFailed, ToolbridgeError, tool
from toolbridge.testing import call

PAY = call("pay", order="A-1", cents=500)


@pytest.mark.slow
async def test_a_script_stands_in_for_the_model_and_requests_are_decided(harness):
    till = Till(approval=Approval(quorum=2))
    agent = Agent("agent", "anthropic", tools=[till.tool])
    denied = await harness.run(agent, "Pay", model=[PAY, "No."], decide="deny")
    assert (denied.calls[0].outcome, till.paid) == ("denied", [])
    paid = await harness.run(agent, "Pay", model=[PAY, "Paid."], context={"customer": "c-1"})
    assert (paid.text, paid.calls[0].approved_by) == ("Paid.", ["reviewer-1", "reviewer-2"])
    assert [ctx.context for _, _, ctx in till.runs] == [{"customer": "c-1"}]
    with pytest.raises(ToolbridgeError, match="ANTHROPIC_API_KEY"):  # the agent is as it was
        await harness.run(agent, "Pay")


@pytest.mark.slow
async def test_a_real_worker_on_the_same_server_gets_none_of_a_tests_calls(harness, serve, env):
    env.delenv("TOOLBRIDGE_QUEUE_PREFIX")
    queue = f"payments-{id(env)}"
    real, tested = Till(queue=queue), Till(queue=queue)
    await serve(scripted([], real.tool))
    orders = [call("pay", order=f"A-{number}", cents=1) for number in range(8)]
    await harness.run(scripted([orders, "Paid."], tested.tool), "Pay")
    assert (len(real.paid), len(tested.paid)) == (0, 8)


async def test_what_cannot_finish_raises_and_leaves_nothing_waiting(harness, client):
    with pytest.raises(RunFailed, match="no line for step 2"):
        await harness.run(scripted([call("echo", text="a")], echo), "Go")
    with pytest.raises(ValueError, match="'approve' or 'deny'"):
        await harness.run(scripted(["Hi"]), "Go", decide="yes")
    till = Till(KeyError("a bug"))
    with pytest.raises(ToolbridgeError, match=r"pay is in doubt.*a bug"):
        await harness.run(scripted([PAY], till.tool), "Go")
    assert (await client.run(till.runs[0][2].workflow_id).status()).state == "terminated"


@pytest.mark.slow
async def test_an_exported_chat_replays_with_no_model_and_catches_a_changed_tool(harness, client, serve):
    till = Till(approval=True)
    pays = Reply("Paying.", [Call("pay", {"order": "A-1", "cents": 500}), Call("pay", '{"order": ')])
    replies = [Reply("Which order?"), Failure(503, retry_after=0), pays, Reply("Paid, and", stop="truncated")]
    with Vendor(in_order(*replies)) as vendor:
        agent = Agent("agent", vendor.model("chat"), tools=[till.tool])
        await serve(agent)
        chat = client.chat("agent")
        real = [await chat.send("Refund me")]
        message = await chat.submit("A-1")
        request = await request_of(chat)
        assert json.loads((await cli("export", chat.id)).stdout)["prompts"] == ["Refund me"]
        await chat.approve(request.id, by="reviewer-1")
        real.append(await chat.send("A-1", id=message.id))
    await cli("export", chat.id, "--output", "refund.json")

    def gist(results):
        return [(r.text, r.stopped, [(c.id, c.outcome, c.result) for c in r.calls]) for r in results]

    assert gist(await harness.replay(agent, "refund.json")) == gist(real)
    assert (real[1].stopped, real[1].errors, len(till.paid)) == ("truncated", 1, 1)

    @tool
    def pay(order: str, dollars: int) -> None:
        """Pay."""

    assert (await harness.replay(Agent("agent", "openai", tools=[pay]), "refund.json"))[1].errors == 2


async def test_a_run_with_no_answer_is_not_exported_and_another_file_is_not_replayed(harness, launch):
    run = await launch(agent := scripted([PAY], Till(approval=True).tool))
    await request_of(run)
    assert "has no answer" in (await cli("export", run.id, code=1)).stderr
    Path("other.json").write_text('{"agent": "agent"}')
    with pytest.raises(ToolbridgeError, match=r"other\.json is not a script.*prompts"):
        await harness.replay(agent, "other.json")


def pays(*amounts):
    return [call("pay", order=f"A-{cents}", cents=cents) for cents in amounts]


@pytest.mark.slow
async def test_each_call_gets_its_own_decision(harness):
    till = Till(approval=Approval(quorum=2))
    agent = scripted([pays(1, 2, 3), "Done."], till.tool)
    choices = {1: "approve", 2: "deny", 3: {"cents": 30}}
    result = await harness.run(agent, "Pay", decide=lambda request: choices[request.args["cents"]])
    assert [made.outcome for made in result.calls] == ["ok", "denied", "ok"]
    assert sorted(till.paid) == [("A-1", 1), ("A-3", 30)]
    agent = scripted([PAY, "Done."], till.tool)
    with pytest.raises(RunFailed, match="cancelled"):
        await harness.run(agent, "Pay", decide={"pay": "cancel"})
    with pytest.raises(ToolbridgeError, match="does not name it"):
        await harness.run(agent, "Pay", decide={"refund": "approve"})
    with pytest.raises(ValueError, match="not 'hold'"):  # nobody could end the wait
        await harness.run(agent, "Pay", decide="hold")
    assert len(till.paid) == 2


@pytest.mark.slow
async def test_a_chat_is_held_interrupted_and_cancelled(harness):
    till = Till(approval=True)
    agent = scripted([*pays(1), "Paid.", *pays(2), "Stopped.", *pays(3)], till.tool)
    async with harness.chat(agent, decide=lambda r: "approve" if r.args["cents"] == 1 else "hold") as chat:
        assert (await chat.send("Pay 1.")).text == "Paid."
        second = await chat.post("Pay 2.")
        assert (await chat.held()).args["cents"] == 2
        assert (await chat.send("Stop.", interrupt=True)).text == "Stopped."
        assert (await second.result()).stopped == "interrupted"
        third = await chat.post("Pay 3.")
        await chat.held()
        await chat.cancel()
        with pytest.raises(RunFailed, match="cancelled"):
            await third.result()
    assert till.paid == [("A-1", 1)]


async def test_a_chat_that_cannot_go_on_raises_in_the_test(harness):
    with pytest.raises(ToolbridgeError, match="pay is in doubt"):
        async with harness.chat(scripted([PAY], Till(KeyError("a bug")).tool)) as chat:
            await chat.send("Pay.")


@pytest.mark.slow
async def test_a_replay_keeps_the_decisions_and_pays_only_when_asked(harness, client, serve):
    till, paged = Till(approval=True), []
    lines = [*pays(1), *pays(2), *pays(3), "Two of three.", *pays(4), "Stopped."]
    await serve(agent := scripted(lines, till.tool, on_request=paged.append))
    chat = client.chat("agent")
    first = await chat.post("Pay three.")

    async def asked(cents):
        return (
            await next_event(chat, "request", lambda event: event.request.args["cents"] == cents)
        ).request.id

    await chat.approve(await asked(1), by="lead-1")
    await chat.deny(await asked(2), by="lead-1", reason="Too late.")
    await chat.approve(await asked(3), by="lead-1", args={"order": "A-3", "cents": 30})
    real = [(made.outcome, made.result) for made in (await first.result()).calls]
    await chat.post("Pay a fourth.")
    await asked(4)
    await chat.send("Stop.", interrupt=True)
    await cli("export", chat.id, "-o", "run.json")
    await eventually(lambda: len(paged) >= 4)
    del till.runs[:], paged[:]

    three, fourth, stop = await harness.replay(agent, "run.json", decide="approve")
    assert [(made.outcome, made.result) for made in three.calls] == real
    assert (fourth.calls[0].outcome, stop.text, till.paid, paged) == ("denied", "Stopped.", [], [])
    await harness.replay(agent, "run.json", effects=["pay"])
    assert till.paid == [("A-1", 1), ("A-3", 30)]

    ungated = Till()
    with pytest.raises(ToolbridgeError, match="pay would have run"):  # the one that was denied
        await harness.replay(scripted([], ungated.tool), "run.json")
    assert ungated.paid == []


async def test_a_released_file_has_no_decisions_so_the_test_must_give_them(harness):
    turns = [{"text": "", "calls": [{"name": "pay", "arguments": PAY.arguments}]}, {"text": "Paid."}]
    Path("old.json").write_text(json.dumps({"agent": "agent", "prompts": ["Pay"], "turns": turns}))
    agent = scripted([], (till := Till(approval=True)).tool)
    with pytest.raises(ToolbridgeError, match="Pass `decide=`"):
        await harness.replay(agent, "old.json", effects=True)
    with pytest.raises(ValueError, match="'refund' is not a tool"):
        await harness.replay(agent, "old.json", effects=["refund"])
    await harness.replay(agent, "old.json", decide="approve", effects=True)
    assert till.paid == [("A-1", 500)]
