"""A return, from triage to the warehouse's webhook."""

import pytest
from playwright.async_api import expect

from tests.console.browsing import confirm, press
from tests.support.agents import Till, scripted
from tests.support.waiting import next_event
from toolbridge import Agent, Pending, tool
from toolbridge.testing import ScriptedModel, call


@tool(effect="read")
def await_parcel() -> Pending:
    """Wait."""
    return Pending("Waiting for <b>the parcel</b>.")


@pytest.mark.slow
async def test_a_childs_story_is_nested_and_a_webhook_can_complete_and_do_no_more(
    launch, reviewers, tokens, http, visit
):
    script = ScriptedModel([call("await_parcel"), call("pay", order="A", cents=1), "It is refunded."])
    child = Agent("refunds", script, tools=[await_parcel, Till(approval=True).tool])
    run = await launch(scripted([call("refunds", task="Refund A."), "Done."], child.as_tool()))
    wait = (await next_event(run, "pending")).wait
    page = await visit("reviewer-1", "/runs")
    await expect(page.locator("#runs")).to_contain_text("Waiting for <b>the parcel</b>.")
    await page.goto(f"/runs/{run.id}")
    await expect(page.locator(".nested")).to_contain_text("Waiting for <b>the parcel</b>.")

    tokens["warehouse"] = reviewers.add("warehouse", "webhook")[1]
    hook, body = (
        http("warehouse"),
        {"workflow_id": wait.workflow_id, "call_id": wait.call_id, "result": "Here."},
    )
    assert (await http("viewer-3").post("/api/completions", json=body)).status_code == 403
    assert [(await hook.post("/api/completions", json=body)).status_code for _ in range(2)] == [200, 409]
    for refused in (await hook.get("/api/requests"), await hook.post("/api/decisions", json={})):
        assert refused.status_code == 403

    await press(page, "Approve")
    await confirm(page)
    for words in ("warehouse gave its result", "reviewer-1 approved it", "It is refunded."):
        await expect(page.locator(".nested")).to_contain_text(words)
    assert (await run.result()).calls[0].result == "It is refunded."
