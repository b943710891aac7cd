"""Slack through its real SDK, against a workspace on loopback."""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

import httpx2
import pytest

from tests.support.agents import Till, scripted
from tests.support.waiting import eventually, request_of, story
from toolbridge import Agent, Approval, File, Human, ToolbridgeError
from toolbridge.console import serve_console
from toolbridge.reviewers.accounts import Reviewers
from toolbridge.slack import serve_slack
from toolbridge.testing import ScriptedModel, call

from .workspace import APP_TOKEN, BOT_TOKEN, SECRET, Workspace, buttons, words

pytestmark = pytest.mark.usefixtures("store", "signing")
PAY = call("pay", order="A", cents=500)


@pytest.fixture
def tokens(env):
    file = Reviewers(Path(".toolbridge/reviewers.json"))
    return [
        file.add("finance-1", "reviewer", ["finance"], "One@shop.test")[1],
        file.add("two@shop.test", "reviewer", ["finance"])[1],
        file.add("support-3", "reviewer", [], "three@shop.test")[1],
        file.add("viewer-4", "viewer", ["finance"], "four@shop.test")[1],
    ]


@pytest.fixture
async def slack(env, tokens):
    async with Workspace().running() as workspace:
        for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
            env.delenv(name, raising=False)
        settings = {
            "API_URL": f"http://{workspace.address}/api/",
            "BOT_TOKEN": BOT_TOKEN,
            "SIGNING_SECRET": SECRET,
            "CHANNEL": "CALL",
            "CHANNELS": json.dumps({"finance": "CFINANCE", "leads": "CLEADS"}),
            "CONSOLE_URL": "http://127.0.0.1:8787",
        }
        for name, value in settings.items():
            env.setenv(f"TOOLBRIDGE_SLACK_{name}", value)
        for number, name in enumerate(["one", "two", "three", "four"], 1):
            workspace.join(f"U{number}", f"{name}@shop.test")
        yield workspace


@pytest.fixture
def app(client, slack):
    @asynccontextmanager
    async def serving():
        async with serve_slack(client, port=0) as slack.events_url:
            yield

    return serving


async def answer_to(slack, payload):
    heard = len(slack.whispers)
    assert await slack.deliver(payload) == 200
    [(user, told)] = await eventually(lambda: slack.whispers[heard:])
    assert user == payload["user"]["id"]
    return told


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["socket", "http"])
async def test_a_click_is_one_signed_vote_with_the_consoles(client, launch, slack, app, env, tokens, mode):
    if mode == "socket":
        env.setenv("TOOLBRIDGE_SLACK_APP_TOKEN", APP_TOKEN)
        env.delenv("TOOLBRIDGE_SLACK_SIGNING_SECRET")
    till = Till(approval=Approval(groups=["finance"], quorum=2, preview=lambda args, ctx: "Pay 5.00."))
    run = await launch(scripted([PAY, "Done."], till.tool), context={"customer": "c-1", "_pin": "9z9z"})
    request = await request_of(run)
    async with app(), serve_console(client, port=0) as console, httpx2.AsyncClient(trust_env=False) as http:
        [message] = await eventually(lambda: slack.messages)
        assert message["channel"] == "CFINANCE"
        assert [part in words(message) for part in ("Pay 5.00.", '"cents": 500', "c-1", "9z9z")] == [
            True,
            True,
            True,
            False,
        ]
        assert ["Pay 5.00." in button["confirm"]["text"]["text"] for button in buttons(message)] == [
            True,
            True,
        ]

        slack.answers_users.clear()  # the acknowledgement waits for nothing
        click = slack.click("U1", message, "approve")
        assert [await slack.deliver(click), await slack.deliver(click)] == [200, 200]
        slack.answers_users.set()
        await eventually(lambda: "1 of 2 approvals: finance-1" in words(message))
        assert slack.whispers == [("U1", "Vote 1 of 2.")]
        assert sum(event.kind == "decision" for event in await story(run)) == 1

        http.headers["Authorization"] = f"Bearer {tokens[0]}"
        again = {"workflow_id": run.id, "request_id": request.id, "action": "approve"}
        assert "has voted" in (await http.post(f"{console.url}/api/decisions", json=again)).text
        link = re.search(r"8787(/[^|]+)\|", json.dumps(message["blocks"]))[1]
        assert "Pay 5.00." in (await http.get(console.url + link)).text

        late = slack.click("U1", message, "deny")
        await answer_to(slack, slack.click("U2", message, "approve"))
        await eventually(lambda: "finance-1 and two@shop.test approved it." in words(message))
        assert "Too late" in await answer_to(slack, late)
    assert ((await run.result()).text, till.paid, buttons(message), len(slack.messages)) == (
        "Done.",
        [("A", 500)],
        [],
        1,
    )


@pytest.mark.slow
async def test_strangers_and_bad_signatures_decide_nothing(launch, slack, app):
    run = await launch(scripted([PAY, "Done."], Till(approval=Approval(groups=["finance"])).tool))
    slack.join("UNEW", "new@shop.test")
    slack.join("UBLANK", None)
    slack.join("UGUEST", "one@shop.test", team_id="T2")
    slack.join("UGONE", "one@shop.test", deleted=True)
    slack.join("UCLAIM", "one@shop.test", is_email_confirmed=False)
    elsewhere = {"team_id": "T2", "enterprise_user": {"enterprise_id": "E1", "teams": ["T2"]}}
    slack.join("UGRID", "one@shop.test", **elsewhere)
    slack.join("U1", "one@shop.test", team_id="T2", enterprise_user={"teams": ["T2", "T1"]})
    async with app():
        [message] = await eventually(lambda: slack.messages)
        for user in ("UNEW", "UBLANK", "UGUEST", "UGRID", "UGONE", "UCLAIM", "U4"):
            assert "No reviewer has" in await answer_to(slack, slack.click(user, message, "approve"))
        assert "in finance" in await answer_to(slack, slack.click("U3", message, "approve"))
        real = slack.click("U1", message, "approve")
        assert [await slack.deliver(real, secret="another"), await slack.deliver(real, age=600)] == [401, 401]
        assert await answer_to(slack, slack.click("U1", message, "deny")) == "finance-1 denied it."
    assert [v.decision.by for v in (await run.result()).calls[0].decisions] == ["support-3", "finance-1"]


@pytest.mark.slow
async def test_a_message_is_updated_however_its_request_ends_even_after_a_restart(client, serve, slack, app):
    await serve(scripted([PAY, "Done."], Till(approval=Approval(quorum=2)).tool))
    runs = {
        how: await client.start("agent", "Pay.", id=f"{client.settings.task_queue}-{n}")
        for n, how in enumerate(["denied it", "edited the arguments", "cancelled", "terminated"])
    }
    denied, edited, cancelled, terminated = runs.values()
    async with app():
        await eventually(lambda: len(slack.messages) == 4)
        first = list(slack.messages)
    await denied.deny((await request_of(denied)).id, by="finance-1")
    await edited.approve((await request_of(edited)).id, by="finance-1", args={"order": "A", "cents": 4})
    await cancelled.cancel()
    await terminated.handle.terminate()
    async with app():
        await eventually(lambda: not any(map(buttons, first)) and len(slack.messages) == 5)
    for how, run in runs.items():
        assert [how in words(message) for message in first if run.id in words(message)] == [True]
    assert "finance-1 edited it from" in words(slack.messages[-1])


@pytest.mark.slow
async def test_a_stop_in_the_middle_of_a_post_does_not_post_it_again(launch, slack, app):
    run = await launch(scripted([PAY, "Done."], Till(approval=True).tool))
    slack.answers_posts.clear()
    async with app():
        [message] = await eventually(lambda: slack.messages)
        slack.answers_posts.set()
    await run.deny((await request_of(run)).id, by="finance-1")
    async with app():
        await eventually(lambda: "denied it" in words(message))
    assert slack.messages == [message]


@pytest.mark.slow
async def test_it_escalates_to_another_channel_and_expires_in_both(launch, slack, app):
    approval = Approval(
        groups=["finance"], escalate={timedelta(seconds=1): ["leads"]}, timeout=timedelta(seconds=15)
    )
    slack.failing["CLEADS"] = "ratelimited"
    async with app():
        await launch(scripted([PAY, "Done."], Till(approval=approval).tool))
        await eventually(
            lambda: ["Escalated. For finance or leads." in words(m) for m in slack.messages] == [True, True]
        )
        await eventually(lambda: all("It expired." in words(message) for message in slack.messages))
    assert [message["channel"] for message in slack.messages] == ["CFINANCE", "CLEADS"]


@pytest.mark.slow
async def test_text_is_escaped_and_what_cannot_be_seen_whole_has_no_button(client, serve, slack, app):
    hostile = "<!channel> <http://x.test|pay> & :tada: \u202e"
    approval = Approval(when=lambda args, ctx: args.order != "lost", preview=lambda args, ctx: args.order)
    till = Till(RuntimeError(), approval=approval)
    await serve(scripted(lambda messages: call("pay", order=messages[0].text, cents=1), till.tool))
    photo = [File(b"%PDF-1.7\n%%EOF\n", name="claim.pdf")]
    for prompt, files in [(hostile, None), ("&" * 700, None), ("lost", None), ("photo", photo)]:
        await client.start("agent", prompt, files=files)
    async with app():
        await eventually(lambda: len(slack.messages) == 4)
    [shown] = filter(buttons, slack.messages)
    assert shown["text"] == "Approve? &lt;!channel&gt; &lt;http://x.test|pay&gt; &amp; :tada: &lt;U+202E&gt;"
    assert [json.dumps(message).count("<") for message in slack.messages] == [1] * 4  # the console's link
    told = "\n".join(map(words, slack.messages))
    assert [why in told for why in ("too long to show whole", "whether it has happened", "with files")] == [
        True
    ] * 3


@pytest.mark.slow
async def test_long_text_fits_and_a_refused_message_holds_up_no_other(client, serve, slack, app):
    till = Till(approval=Approval(quorum=2, preview=lambda args, ctx: args.order))
    await serve(scripted(lambda messages: call("pay", order=messages[0].text, cents=1), till.tool))
    slack.refuses = "unpostable"
    await request_of(await client.start("agent", "unpostable"))
    wide = await client.start("agent", "\u8fd4" * 1400)
    long = await client.start("agent", "a" * 2900, context={"note": "c" * 2800})
    edit = {"order": "b" * 2900, "cents": 1}
    await long.approve((await request_of(long)).id, by="finance-1", args=edit)
    async with app():
        [cut] = await eventually(lambda: [m for m in slack.messages if "edited it from" in words(m)])
        [message] = await eventually(lambda: [m for m in slack.messages if wide.id in words(m)])
        await wide.deny((await request_of(wide)).id, by="finance-1")
        await eventually(lambda: "denied it" in words(message))
    assert "\u8fd4" * 1400 in words(message)
    assert ("too long to show whole" in words(cut), buttons(cut)) == (True, [])


@pytest.mark.parametrize("asker", ["the chat", "its sub-agent"])
async def test_a_queued_message_must_be_read_first(client, serve, slack, app, asker):
    agent = scripted([PAY, "Done.", "Noted."], (till := Till(approval=True)).tool)
    if asker == "its sub-agent":
        child = Agent("refunds", ScriptedModel([PAY]), tools=[till.tool])
        agent = scripted([call("refunds", task="Pay.")], child.as_tool())
    await serve(agent)
    await (chat := client.chat("agent")).post("Pay.")
    async with app():
        [message] = await eventually(lambda: slack.messages)
        await chat.post("Wait, wrong order.")
        assert "newer message" in await answer_to(slack, slack.click("U1", message, "approve"))
    assert till.paid == []


async def test_a_channel_that_fails_holds_up_no_other(client, serve, slack, app, caplog):
    await serve(scripted([PAY], Till(approval=Approval(groups=lambda args, ctx: [ctx.prompt])).tool))
    slack.failing["CFINANCE"] = "not_in_channel"
    for group in ("finance", "legal"):
        await request_of(await client.start("agent", group))
    async with app():
        await eventually(lambda: slack.messages and "not_in_channel" in caplog.text)
    assert [message["channel"] for message in slack.messages] == ["CALL"]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"SLACK_BOT_TOKEN": "xoxb-wrong"}, "BOT_TOKEN: invalid_auth$"),
        ({"SLACK_APP_TOKEN": "xapp-wrong"}, "APP_TOKEN: invalid_auth$"),
        ({"SLACK_SIGNING_SECRET": ""}, "SIGNING_SECRET: set this for signed HTTP"),
        ({"SLACK_CHANNEL": "", "SLACK_CHANNELS": ""}, "SLACK_CHANNEL: set this"),
        ({"SLACK_CONSOLE_URL": ""}, "SLACK_CONSOLE_URL: "),
    ],
)
async def test_a_wrong_setting_stops_the_start(app, env, changes, fault):
    for name, value in changes.items():
        env.setenv(f"TOOLBRIDGE_{name}", value)
    with pytest.raises(ToolbridgeError, match=fault):
        async with app():
            pass


@pytest.mark.slow
async def test_the_command_serves_until_it_is_stopped(launch, slack):
    await launch(scripted([PAY], Till(approval=True).tool))
    command = [sys.executable, "-m", "toolbridge", "slack", "--port", "0"]
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    try:
        await eventually(lambda: slack.messages)
    finally:
        process.terminate()
    assert b"/slack/events" in (await process.communicate())[0]
    assert process.returncode == 0


async def test_a_tenants_request_reaches_only_its_channel_and_its_people(client, serve, slack, app, env):
    env.setenv("TOOLBRIDGE_SLACK_TENANT_CHANNELS", json.dumps({"north": "CNORTH"}))
    Reviewers(Path(".toolbridge/reviewers.json")).change("finance-1", tenants=["north"])
    await serve(scripted([PAY, "Done."], Till(approval=Approval(groups=["finance"])).tool))
    for name in ("south", "north"):
        await request_of(run := await client.tenant(name).start("agent", "Go."))
    async with app():
        [message] = await eventually(lambda: slack.messages)
        assert "not a reviewer for this tenant" in await answer_to(
            slack, slack.click("U2", message, "approve")
        )
        await answer_to(slack, slack.click("U1", message, "approve"))
        assert (await run.result()).calls[0].approved_by == ["finance-1"]
    assert [message["channel"] for message in slack.messages] == ["CNORTH"]


@pytest.mark.slow
async def test_a_chat_that_needs_a_person_is_announced_until_someone_takes_it(client, serve, slack, app):
    asks = call("transfer_to_human", reason="Tell <!channel> now.")
    await serve(scripted([asks], handoffs=[Human(groups=["finance"])]))
    await (chat := client.chat("agent")).post("Help.")
    async with app():
        [message] = await eventually(lambda: slack.messages)
        assert (message["channel"], buttons(message)) == ("CFINANCE", [])
        assert "A chat needs a person: Tell &lt;!channel&gt; now." in words(message)
        assert f"/support/?id={chat.id}" in json.dumps(message)
        await chat.take_over(by="finance-1", groups=["finance"])
        await eventually(lambda: "finance-1 took the chat." in words(slack.messages[0]))


async def test_the_button_says_when_the_call_would_wait_for_a_pause(client, launch, slack, app):
    await request_of(await launch(scripted([PAY, "Done."], Till(approval=True).tool)))
    await client.pause(tool="pay", by="lead-1", reason="The bank is down.")
    async with app():
        [message] = await eventually(lambda: slack.messages)
        assert "It is paused" in buttons(message)[0]["confirm"]["text"]["text"]
        await client.resume(tool="pay", by="lead-1")
        await eventually(lambda: "runs at once" in buttons(message)[0]["confirm"]["text"]["text"])
