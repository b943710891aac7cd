"""A return, from triage to the warehouse's webhook. A parent's page tells of its whole tree."""

import threading
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.console.browsing import confirm, press
from tests.support.agents import Till, scripted
from tests.support.vendor import Call, Reply, Vendor, in_order
from tests.support.waiting import eventually, next_event
from toolbridge import Agent, Approval, DecisionRefused, Pending, connect, tool
from toolbridge.client.reading import events
from toolbridge.records.usage import Usage
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import serve as serve_agents


@tool(effect="read")
def await_parcel() -> Pending:
    """Wait."""
    return Pending("Waiting for <b>the parcel</b>.")


@pytest.mark.slow
async def test_a_childs_events_are_nested_and_a_webhook_can_complete_and_do_no_more(
    client, launch, reviewers, tokens, http, visit
):
    @tool(approval=Approval(groups=["finance"]))
    def transfer() -> Pending:
        """Transfer."""
        return Pending("The bank has it.")

    script = ScriptedModel([call("await_parcel"), call("transfer"), "It is refunded."])
    child = Agent("refunds", script, tools=[await_parcel, transfer])
    run = await launch(scripted([call("refunds", task="Refund A."), "Done."], child.as_tool()))
    wait = (await next_event(run, "pending")).wait
    reviewers.change("reviewer-1", groups=["finance"])
    page = await visit("reviewer-1", "/runs?state=waiting")
    await expect(page.locator("#runs")).to_contain_text("Waiting for <b>the parcel</b>.")
    await expect(page.locator(f"tr[data-key='{run.id}'] .state")).to_have_text("Waiting")
    await page.goto(f"/runs/{run.id}")
    await expect(page.locator(".nested")).to_contain_text("Waiting for <b>the parcel</b>.")

    tokens["warehouse"] = reviewers.add("warehouse", "webhook")[1]
    hook, body = http("warehouse"), {"workflow_id": run.id, "call_id": wait.call_id, "result": "Here."}
    assert (await http("viewer-3").post("/api/completions", json=body)).status_code == 403
    assert [(await hook.post("/api/completions", json=body)).status_code for _ in range(2)] == [200, 409]
    for refused in (await hook.get("/api/requests"), await hook.post("/api/decisions", json={})):
        assert refused.status_code == 403

    await press(page, "Approve")
    await confirm(page)
    wait = (await next_event(run, "pending", lambda event: event.wait.tool == "transfer")).wait
    outsider = await http("lead-2").post("/api/completions", json=body | {"call_id": wait.call_id})
    assert (outsider.status_code, "someone in finance" in outsider.text) == (409, True)
    await press(page.get_by_role("article").filter(has_text="The bank has it."), "Give its result")
    await page.get_by_role("textbox", name="Result").fill("Seen on the statement.")
    await confirm(page)
    for words in ("warehouse gave its", "reviewer-1 approved it", "reviewer-1 gave its", "It is refunded."):
        await expect(page.locator(".nested")).to_contain_text(words)
    assert (await run.result()).calls[0].result == "It is refunded."
    made = (await client.run(wait.workflow_id).result()).calls[1]
    assert (made.result, made.completions[0].message) == (
        "Seen on the statement.",
        "reviewer-1 gave its result.",
    )


async def test_a_completion_that_could_be_for_either_child_is_refused(launch):
    child = Agent("refunds", ScriptedModel([call("await_parcel"), "Done."]), tools=[await_parcel])
    run = await launch(scripted([[call("refunds", task=task) for task in "AB"], "Done."], child.as_tool()))

    async def both():
        return len(waits := (await run.status()).waits) == 2 and waits

    first, second = await eventually(both)
    with pytest.raises(DecisionRefused, match="Several sub-agents have this call"):
        await run.complete(first.call_id, result="Here.")
    assert first.call_id == second.call_id


@pytest.mark.slow
async def test_a_parents_page_has_its_childs_cost_text_and_missing_worker(client, visit, env):
    Path("prices.json").write_text('{"priced": {"input": 1000, "output": 1000}}')
    asked, seen = threading.Event(), threading.Event()

    def writing():
        asked.wait(60)
        yield "Half of it"
        seen.wait(60)

    @tool(effect="read")
    def look_up(order: str) -> str:
        """Look."""
        return {}[order]

    first = Reply(calls=[Call("look_up", {"order": "A"})], usage=Usage(input_tokens=2000))
    last = Reply(writing(), calls=[Call("pay", {"order": "A", "cents": 1})])
    with Vendor(in_order(first, last)) as vendor:
        child = Agent("refunds", vendor.model("chat:priced"), tools=[look_up, Till(approval=True).tool])
        async with serve_agents(await connect(), [scripted([call("refunds", task="Go.")], child.as_tool())]):
            run = await client.start("agent", "Go.")
            await next_event(client.run((await next_event(run, "child")).child), "attempt")
            env.setattr(events, "PAGE_EVENTS", 3)
            page = await visit("viewer-3", f"/runs/{run.id}")
            await expect(page.locator(".nested-now")).to_have_text("Asking the model…")
            asked.set()
            await expect(page.locator(".nested-now .bubble")).to_have_text("Half of it")
            await expect(page.locator(".facts")).to_contain_text("$2.00 with 1 sub-agent at work")
            for words in ("1 event left out here", "The tool failed", "It raised KeyError"):
                await expect(page.locator(".nested")).to_contain_text(words)
            seen.set()
            await next_event(run, "request")
    await expect(page.locator(".no-worker")).to_be_visible()
    await run.approve((await run.status()).requests[0].id, by="lead-2")
    await expect(page.get_by_role("article")).to_contain_text("an approval by lead-2 waits for a worker")
