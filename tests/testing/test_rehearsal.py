"""A new agent is asked what a past run was asked, and nothing happens."""

import asyncio
import json
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest

from tests.agents.test_corpus import Recording
from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, by_order, echo, scripted
from tests.support.vendor import Reply, Vendor
from tests.support.waiting import eventually, request_of
from toolbridge import Agent, Human, Limit, Saga, Tool, ToolbridgeError, tool
from toolbridge.providers.scripted import Recorded, Script, ScriptedCall, ScriptedTurn
from toolbridge.testing import Harness, ScriptedModel, call, rehearse
from toolbridge.testing.comparing import Gap, compare
from toolbridge.testing.recorded_calls import Answers, Reader
from toolbridge.testing.rehearsing_many import Batch

APP = str(Path(__file__).with_name("rehearsed_app.py"))


@pytest.fixture
def harness(marked_server, env):
    return Harness(marked_server.address)


def pay(order, cents=5, tool="pay"):
    return call(tool, order=order, cents=cents)


def look(order):
    return call("look", order=order)


@tool(name="look", effect="read")
def look_up(order: str, detail: bool = False) -> str:
    """Look an order up."""
    return f"{order} is open."


READER = Reader({"agent": {"pay": Till().tool, "look": look_up}})


def calls(*messages):
    """Each message is a list of turns, and each call's result is its place."""
    script, made = Script(agent="agent", prompts=[], turns=[], starts=[]), 0
    for turns in messages:
        script.starts.append(len(script.turns))
        for turn in turns:
            asked = [each.model_copy() for each in (turn if isinstance(turn, list) else [turn])]
            for each in asked:
                each.recorded = Recorded(result=str(made := made + 1), outcome="ok")
            script.turns.append(ScriptedTurn(calls=asked))
    return READER.calls_in(script)


@pytest.mark.parametrize(
    ("now", "verdict"),
    [
        ([[pay("A-1"), pay("B-2"), pay("B-2", 7)], []], "same"),
        ([[look("A-1"), [pay("B-2", 7), pay("B-2"), pay("A-1")]], []], "same"),
        ([[pay("B-2"), pay("B-2", 7), pay("A-1")], []], "same"),
        ([[pay("A-1"), pay("B-2", 7), pay("B-2")], []], "different"),
        ([[pay("A-1"), pay("B-2"), pay("B-2", 8)], []], "different"),
        ([[pay("A-1"), pay("A-1"), pay("B-2"), pay("B-2", 7)], []], "different"),
        ([[pay("A-1"), pay("B-2")], []], "different"),
        ([[pay("A-1"), pay("B-2")], [pay("B-2", 7)]], "different"),
    ],
)
def test_effects_are_compared_by_message_and_in_order_only_where_they_share_an_id(now, verdict):
    was = calls([pay("A-1"), pay("B-2"), pay("B-2", 7)], [])
    assert compare(was, calls(*now), None, ())[0] == verdict


def test_what_was_cut_short_on_either_side_proves_no_difference():
    one, two = calls([pay("A-1")]), calls([pay("A-1"), pay("B-2")])
    assert compare(two, one, Gap(1, "No answer."), ()) == ("unknown", ["No answer."])
    assert compare(one, two, None, [1])[0] == "unknown"
    assert [compare(one, two, Gap(1, ""), ())[0], compare(two, one, Gap(2, ""), ())[0]] == ["different"] * 2


def test_a_read_is_answered_only_as_things_stood_when_it_was_recorded():
    past = calls([look("A-1"), look("B-2"), pay("A-1"), look("A-1"), pay("B-2")])

    def answers(*turns):
        record, asked = Answers(past), calls(turns)
        for each in asked:
            each.recorded = None
        return [(found := record.find(each, each.path[0])) and found.told for each in asked]

    assert answers(look("A-1"), look("A-1"), pay("A-1"), look("A-1")) == ["1", "1", "3", "4"]
    assert answers(pay("A-1"), call("look", order="B-2", detail=False), look("C-3")) == ["3", "2", None]
    assert answers(pay("B-2"), look("B-2")) == ["5", None]
    assert answers(pay("A-1", 9), look("A-1")) == [None, None]


@pytest.mark.slow
async def test_a_rehearsal_of_a_real_run_touches_nothing(client, serve, harness):
    told, seen = [], []
    limit = Limit("day", count=9, window=timedelta(days=1))
    till, reserve = (
        Till(approval=True, key=by_order, limits=[limit]),
        Till(name="reserve", undo=lambda args, result, ctx: None),
    )
    ship = Till(name="ship")

    def agent(script, child=None):
        def instructions(ctx):
            seen.append((ctx.tenant, ctx.context))
            return "Help."

        helper = Agent(
            "helper", ScriptedModel(child or [pay("B-2", tool="ship"), "Shipped."]), tools=[ship.tool]
        )
        tools = till.tool, look_up, helper.as_tool(), Saga("order", [reserve.tool, ship.tool])
        return scripted(script, *tools, instructions=instructions, on_request=told.append)

    def repeat(messages):
        step = sum(message.role == "assistant" for message in messages)
        return script[step] if step < len(script) else messages[-1].text

    script = [
        look("A-1"),
        [call("helper", task="Ship."), pay("C-3", tool="order")],
        "Anything else?",
        pay("A-1"),
    ]
    await serve(agent(repeat))
    chat = client.tenant("north").chat("agent", context={"customer": "c-1", "_token": "t"})
    await chat.send("Ship it.")
    refund = await chat.post("Refund it.")
    await chat.deny((await request_of(chat)).id, by="reviewer-1", reason="Too late.")
    await refund.result()
    await eventually(lambda: told)
    before = len(told), len(ship.paid), len(reserve.paid)

    same, other, unknown = await asyncio.gather(
        harness.rehearse(agent(repeat), chat, context={"_token": "u"}),
        harness.rehearse(agent([*script[:3], pay("A-1", 50), "Done."], ["No."]), chat),
        harness.rehearse(agent([look("Z-9"), *script]), chat),
    )
    assert (same.verdict, same.now, same.cost) == ("same", same.was, 0)
    assert same.text == same.was_text == "Not run: a reviewer denied it: Too late."
    assert [(each.tool, each.message) for each in same.was] == [("ship", 1), ("order", 1), ("pay", 2)]
    assert (other.verdict, other.text, other.reasons) == (
        "different",
        "Done.",
        [
            'It now asks for pay(order="A-1", cents=50) at message 2.',
            'It no longer asks for ship(order="B-2", cents=5) at message 1.',
            'It no longer asks for pay(order="A-1", cents=5) at message 2.',
        ],
    )
    assert (unknown.verdict, unknown.now, 'look(order="Z-9"' in unknown.reasons[0]) == ("unknown", [], True)
    assert (till.paid, (len(told), len(ship.paid), len(reserve.paid))) == ([], before)
    assert ("north", {"customer": "c-1", "_token": "u"}) in seen


async def test_a_chat_is_followed_through_a_handoff_and_calling_a_person_is_a_difference(launch, harness):
    def triage(*turns):
        billing = Agent("billing", ScriptedModel(turns), tools=[Till().tool], handoffs=[Human()])
        return scripted([call("transfer_to_billing")], handoffs=[billing])

    await (run := await launch(triage(pay("A-1"), "Paid."))).result()
    same = await harness.rehearse(triage(pay("A-1"), "Paid."), run)
    other = await harness.rehearse(
        triage(pay("A-1"), call("transfer_to_human", reason="Unsure."), "Wait."), run
    )
    assert (same.verdict, len(same.was), other.verdict) == ("same", 1, "different")
    assert other.reasons == ['It now asks for transfer_to_human(reason="Unsure.") at message 1.']


async def test_a_run_that_only_undid_a_call_has_nothing_to_rehearse(launch, harness):
    agent = scripted([pay("A-1"), "Paid."], Till(undo=lambda args, result, ctx: None).tool)
    [paid] = (await (run := await launch(agent)).result()).calls
    await (undoing := await run.undo(paid.id, by="reviewer-1", reason="A mistake.")).result()
    with pytest.raises(ToolbridgeError, match="only undid a call"):
        await harness.rehearse(agent, undoing)


@pytest.mark.slow
async def test_the_command_takes_runs_or_exports_and_puts_differences_first(client, serve):
    def script(messages):
        return "Refunded." if messages[-1].role == "tool" else pay(messages[-1].text)

    await serve(scripted(script, Till().tool, echo))
    Path("exports").mkdir()
    for order in ("A-1", "B-2", "C-3"):
        await (await client.start("agent", order, id=order, context={"shop": "rehearsed"})).result()
        await cli("export", order, "-o", f"exports/{order}.json")

    async def listed():
        return len(await client.runs(context={"shop": "rehearsed"}, state="completed")) == 3

    await eventually(listed)
    table = (await cli("rehearse", APP, "-c", "shop=rehearsed", code=1)).stdout
    assert [line.split()[:2] for line in table.splitlines() if line[1] == "-"] == [
        ["B-2", "different"],
        ["C-3", "unknown"],
        ["A-1", "same"],
    ]
    assert ("cents=50" in table, "\x1b" in table, "1 different, 1 unknown, 1 same" in table) == (
        True,
        False,
        True,
    )
    assert len(await client.runs(context={"shop": "rehearsed"})) == 3

    Path("exports/B-2.json").write_text("{")
    found = await cli_json("rehearse", APP, "exports", code=4)
    assert [(each["run"], each["verdict"]) for each in found] == [
        ("B-2.json", "unknown"),
        ("C-3.json", "unknown"),
        ("A-1.json", "same"),
    ]
    await cli("rehearse", APP, "exports/A-1.json")
    await cli("rehearse", APP, "exports", "--agent", "agent", code=2)
    assert "No runs match" in (await cli("rehearse", APP, "-c", "shop=none", code=1)).stderr


@pytest.mark.slow
async def test_many_rehearsals_keep_to_one_cap_and_never_use_the_real_server(env):
    env.setenv("TEMPORAL_NAMESPACE", "only-on-the-real-server")
    path = Path("run.json")
    path.write_bytes(Script(agent="agent", prompts=["Hi."], turns=[ScriptedTurn(text="Hello.")]).to_json())
    with Vendor(lambda request: Reply("Hello again.")) as vendor:
        agent = Agent("agent", vendor.model("openai"))
        one = await rehearse(agent, path)
        batch = Batch(lambda _: [agent], at_once=2, max_cost=one.cost * 3, context=None, on_done=lambda: None)
        await batch.rehearse(dict.fromkeys("abcdef", path))
    assert (one.verdict, one.text, one.was_text, one.cost > 0) == ("same", "Hello again.", "Hello.", True)
    assert sum(each.cost for each in batch.results.values()) <= one.cost * 4
    assert batch.results["f"].reasons == ["The cap on spend was reached first."]
    with pytest.raises(ToolbridgeError, match="not a script"):
        await rehearse(agent, APP)


def script_of(recording):
    script = Script(agent="agent", prompts=[], turns=[], starts=[])
    for message in recording.messages:
        if message["role"] == "user":
            script.prompts.append(message["content"])
            script.starts.append(len(script.turns))
        elif message["role"] == "assistant":
            step = len(script.turns) + 1
            made = [
                ScriptedCall(
                    name=name, arguments=json.dumps(args), recorded=Recorded(result=result, outcome="ok")
                )
                for (at, _), (name, args, result) in recording.calls.items()
                if at == step
            ]
            script.turns.append(ScriptedTurn(text=message["content"] or "", calls=made))
    return script


def with_one_write_changed(script, writes):
    """`None` if it has no write."""
    changed = script.model_copy(deep=True)
    if write := next((each for turn in changed.turns for each in turn.calls if each.name in writes), None):
        args = json.loads(write.arguments)
        name = next(name for name, value in args.items() if isinstance(value, str))
        write.arguments = json.dumps(args | {name: args[name] + "0"})
        return changed.turns
    return None


@pytest.mark.slow
@pytest.mark.timeout(1200)
async def test_all_90_conversations_are_the_same_as_themselves_and_differ_by_one_argument(corpus, harness):
    rows = (corpus / "conversations.jsonl").read_text().splitlines()
    declared, at_once = json.loads((corpus / "tools.json").read_text()), asyncio.Semaphore(4)

    def never(args, ctx):
        raise AssertionError("A rehearsal ran a tool.")

    tools = {
        domain: [
            Tool.from_schema(
                s["name"],
                s["description"],
                s["parameters"],
                never,
                effect="once" if s["state_changing"] else "read",
            )
            for s in specs
        ]
        for domain, specs in declared.items()
    }

    async def verdicts(recording):
        script, path = script_of(recording), Path(f"{recording.id}.json".replace("/", "-"))
        path.write_bytes(script.to_json())
        own = tools[recording.domain]
        changed = with_one_write_changed(script, {t.name for t in own if t.declaration.effect != "read"})
        async with at_once:
            agents = [scripted(turns, *own, max_steps=50) for turns in (script.turns, changed) if turns]
            return tuple([(await harness.rehearse(agent, path)).verdict for agent in agents])

    found = await asyncio.gather(*(verdicts(Recording(json.loads(row))) for row in rows))
    assert Counter(found) == {("same", "different"): 68, ("same",): 22}  # those have no write
