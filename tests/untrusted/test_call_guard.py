"""`Guard(call=)` sees every call before it runs."""

from contextlib import nullcontext

import pytest

from tests.support.agents import Till, echo, scripted
from tests.support.waiting import request_of
from toolbridge import Agent, Blocked, DecisionRefused, Guard, Saga, ToolError
from toolbridge.testing import ScriptedModel, call


def pay(cents, tool="pay"):
    return call(tool, order="A", cents=cents)


@pytest.mark.history
async def test_it_sees_a_trees_calls_steps_undos_and_edits_and_fails_closed(launch):
    seen = []

    def guard(made, ctx):
        seen.append((made.agent, made.tool, ctx.deps))
        match made.arguments.pop("cents", None), made.tool:
            case 2, _:
                raise ToolError("Too much.")
            case 3, _:
                return False
            case 4, _:
                return "It looks fine."
            case 5, "pay":
                return False
            case 6, _:
                raise Blocked("We cannot do that.")

    till, gated, undone = Till(), Till(name="gated", approval=True), []
    reserve = Till(name="reserve", undo=lambda args, result, ctx: undone.append(args.cents))
    child = Agent("child", ScriptedModel([[pay(1), pay(2)], "Done."]), tools=[till.tool])
    script = [
        [pay(1), pay(2), pay(3), pay(4), call("child", task="Pay."), pay(5, "order"), pay(1, "gated")],
        [pay(6), pay(1)],
    ]
    tools = till.tool, gated.tool, child.as_tool(), Saga("order", [reserve.tool, till.tool]), echo
    run = await launch(scripted(script, *tools, guard=Guard(call=guard), deps=lambda: nullcontext("shop")))
    request = await request_of(run)
    with pytest.raises(DecisionRefused, match="Too much"):
        await run.approve(request.id, by="reviewer-1", args={"order": "A", "cents": 2})
    await run.approve(request.id, by="reviewer-1")
    result = await run.result()
    assert (till.paid, gated.paid, undone) == ([("A", 1)] * 2, [("A", 1)], [5])
    assert (result.stopped, result.text) == ("blocked", "We cannot do that.")
    assert [(made.outcome, made.arguments["cents"], made.result) for made in result.calls[1:4]] == [
        ("error", 2, "Not run: Too much."),
        ("error", 3, "Not run: a guard refused this call."),
        ("error", 4, "Not run. The hook Guard(call=) failed. It must return None, True or False, not str."),
    ]
    assert {("child", "pay", "shop"), ("agent", "reserve.undo", "shop")} <= set(seen)
