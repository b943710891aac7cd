"""A run under a key or a codec that this process lacks hides no other run, and is never left out silently."""

import base64
import json
from datetime import timedelta

import pytest
from playwright.async_api import expect

from tests.cli.invoking import cli
from tests.console.browsing import card_of
from tests.support.agents import Till, scripted
from tests.support.codec import REVERSING
from tests.support.waiting import eventually, request_of, story
from toolbridge import Approval, Client, ToolbridgeError, connect
from toolbridge.client.search import inbox
from toolbridge.records import names
from toolbridge.temporal.converter import with_records
from toolbridge.testing import call
from toolbridge.worker import serve

pytestmark = pytest.mark.own_server
SCRIPT = [call("pay", order="A", cents=5), "Done."]


@pytest.fixture(params=["TOOLBRIDGE_ENCRYPTION_KEYS", "payload codec"])
def cause(request):
    return request.param


@pytest.fixture
async def strangers(cause, client, env):
    """Three runs that `client` cannot read: one ended, and two due before any other."""
    with env.context() as theirs:
        if cause == "TOOLBRIDGE_ENCRYPTION_KEYS":
            theirs.setenv(cause, "k1:" + base64.b64encode(bytes(32)).decode())
        owner = await connect(task_queue="theirs")
    if cause == "payload codec":
        config = owner.temporal.config() | {"data_converter": with_records(REVERSING)}
        owner = Client(type(owner.temporal)(**config), owner.settings)
    till = Till(approval=Approval(timeout=timedelta(minutes=30)))
    async with serve(owner, [scripted(SCRIPT, till.tool)]):
        runs = [await owner.start("agent", "Theirs.", id=f"theirs-{n}") for n in range(3)]
        requests = [await request_of(run) for run in runs]
        await runs[0].deny(requests[0].id, by="reviewer-1")
        await runs[0].result()

        async def listed():
            return sorted(run.state for run in await owner.runs()) == ["completed", "waiting", "waiting"]

        await eventually(listed)
        yield requests
        assert len((await runs[1].status()).requests) == 1
    assert till.paid == []


@pytest.fixture
async def ours(client, launch, strangers):
    run = await launch(scripted(SCRIPT, Till(approval=True).tool), "Ours.", id="ours")

    async def listed():
        return len(await client.runs(state="waiting")) == 3

    await eventually(listed)
    return run


async def test_a_program_is_told_the_cause_and_gets_no_partial_total(client, ours, strangers, cause, env):
    listed = {run.id: run for run in await client.runs()}
    assert (listed["ours"].title, listed["ours"].unreadable) == ("Ours.", None)
    assert (listed["theirs-1"].agent, listed["theirs-1"].state) == ("agent", "waiting")
    assert cause in listed["theirs-1"].unreadable

    ended, waiting = client.run("theirs-0"), client.run("theirs-1")
    for asked in (
        client.pending(),
        client.costs(),
        client.start("agent", "Theirs.", id=waiting.id),
        ended.result(),
        ended.status(),
        story(ended),
        waiting.status(),
        story(waiting),
        waiting.approve(strangers[1].id, by="reviewer-1"),
    ):
        with pytest.raises(ToolbridgeError, match=cause):
            await asked

    env.setattr(inbox, "_SPARE_ROWS", 0)
    with pytest.raises(ToolbridgeError, match=r"2 runs cannot be read.*'theirs-[12]'") as partial:
        await client.pending(limit=1)
    assert [request.workflow_id for request in partial.value.readable] == ["ours"]


@pytest.mark.slow
async def test_commands_print_the_rest_and_say_what_is_missing(ours, cause):
    request = await request_of(ours)
    shown = await cli("list")
    [theirs] = [line for line in shown.stdout.splitlines() if line.startswith("theirs-1")]
    assert "Ours." in shown.stdout
    assert "$" not in theirs
    assert cause in shown.stderr

    for words, rest in (["approvals"], request.id), (["costs"], "scripted:script"):
        shown = await cli(*words, code=1)
        assert rest in shown.stdout
        assert cause in shown.stderr
    assert json.loads((await cli("costs", "--json", code=1)).stdout)["total"]["turns"] == 1

    assert cause in (await cli("approve", "absent", code=1)).stderr
    await cli("approve", request.id, "--by", "reviewer-1")
    assert (await ours.result()).calls[0].outcome == "ok"


@pytest.mark.slow
async def test_the_console_shows_the_rest_and_says_what_is_missing(ours, cause, visit, http):
    page = await visit("reviewer-1")
    await expect(card_of(page, ours)).to_be_visible()
    await expect(page.locator(".left-out")).to_contain_text("2 runs cannot be read")
    await page.goto("/costs")
    await expect(page.locator("figcaption")).to_contain_text("for 1 turn")
    await expect(page.locator(".left-out")).to_contain_text("3 runs cannot be read")
    await page.goto("/start")
    await expect(page.get_by_role("combobox", name="Agent")).to_be_visible()
    await page.goto("/runs")
    await expect(page.get_by_role("link", name="Ours.")).to_be_visible()
    row = page.get_by_role("row").filter(has_text="theirs-1")
    await expect(row.get_by_role("cell").last).to_have_text("Unknown")
    await row.get_by_role("link").click()
    await expect(page.locator("main")).to_contain_text(cause)

    for path in ("/api/requests", "/api/costs", "/api/runs/theirs-1"):
        response = await http("viewer-3").get(path)
        assert (response.status_code, cause in response.json()["message"]) == (503, True)


async def test_memos_written_by_hand_break_no_list(client, serve):
    async def start(id, queue, **memo):
        given = {"agent": "agent", "prompt": "Go."}
        await client.temporal.start_workflow(names.WORKFLOW, given, id=id, task_queue=queue, memo=memo)
        return client.run(id)

    await serve(scripted(SCRIPT, Till(approval=True).tool))
    await start("unserved", "elsewhere", spend="a lot")
    noted = await start("noted", client.settings.task_queue, about="ticket 7")
    await noted.approve((await request_of(noted)).id, by="reviewer-1")
    await noted.result()
    assert (await noted.status()).state == "completed"

    async def listed():
        return len(runs := await client.runs()) == 2 and {run.id: run.unreadable for run in runs}

    causes = await eventually(listed)
    assert causes["noted"] is None
    assert "memo 'spend'" in causes["unserved"]
