"""A takeover from the command line and from code that cannot await, and as a customer's browser sees it."""

import asyncio
import base64
import json

import pytest
import temporalio.client
from temporalio.worker import Worker

from tests.agui.test_router import front_end, text_of, user  # noqa: F401 (a fixture)
from tests.cli.invoking import cli, cli_json
from tests.support.agents import scripted
from tests.support.pictures import PDF
from tests.support.waiting import eventually, next_event
from toolbridge import Agent, Guard, Human, connect_sync
from toolbridge.plugin import AgentsPlugin
from toolbridge.testing import ScriptedModel, call

from .test_people import LINES, front


@pytest.mark.slow
async def test_the_command_line_and_the_sync_client(client, serve):
    await serve(scripted(front, handoffs=[Human()]))
    posted = await (chat := client.tenant("east").chat("agent")).post("person")
    [listed] = await eventually(lambda: cli_json("handoffs", "--tenant", "east"))
    assert (listed["id"], listed["takeover"]["state"]) == (chat.id, "waiting")
    assert "They are upset." in (await cli("handoffs")).stdout
    assert "ann has the chat" in (await cli("take-over", chat.id, "--by", "ann")).stdout
    await cli("say", chat.id, "Hello.", "--by", "ann")
    await cli("release", chat.id, "--by", "ann", "--note", "Be gentle.", "--to-inbox")
    assert (await posted.result()).text == "Hello."
    shown = (await cli("show", chat.id)).stdout
    assert [
        words for words in ("ann: Hello.", "Be gentle.", "It waits for a person") if words not in shown
    ] == []

    def from_a_thread():
        own = connect_sync().chat("agent", id=chat.id)
        return [own.take_over(by="bob").status, own.say("Hi.", by="bob").status, own.release(by="bob").status]

    assert await asyncio.to_thread(from_a_thread) == ["settled"] * 3


@pytest.mark.slow
@pytest.mark.usefixtures("store", "signing")
async def test_both_kinds_work_on_a_worker_that_has_the_plugin(client, marked_server):
    support = scripted(
        lambda _: LINES["person"], handoffs=[Human()], guard=Guard(message=lambda text, ctx: text)
    )
    triage = Agent("triage", ScriptedModel([call("transfer_to_agent")]), handoffs=[support])
    plugin = AgentsPlugin([triage], task_queue=(queue := client.settings.task_queue))
    temporal = await temporalio.client.Client.connect(marked_server.address, plugins=[plugin])
    async with Worker(temporal, task_queue=queue):
        posted = await (chat := plugin.client(temporal).chat("triage")).post("Help.")
        await next_event(chat, "takeover")
        await chat.take_over(by="ann")
        await chat.say("Here.", by="ann")
        reply = await posted.result()
    assert (reply.text, reply.handed_to) == ("Here.", "agent")


@pytest.mark.usefixtures("store")
async def test_a_browser_hears_staff_asked_or_not_and_never_the_note(client, front_end):  # noqa: F811
    send = await front_end(scripted(front, handoffs=[Human()]), client=(west := client.tenant("west")))
    asking = asyncio.create_task(send(user("person")))
    [listed] = await eventually(west.handoffs)
    await (chat := west.chat("agent", id=listed.id)).take_over(by="ann")
    await chat.say("Here.", by="ann", files=[PDF])
    events = await asking
    [start] = [event for event in events if event["type"] == "TEXT_MESSAGE_START"]
    activities = [event["content"] for event in events if event["type"] == "ACTIVITY_SNAPSHOT"]
    assert (text_of(events), start["name"], activities[:2]) == (
        "Here.",
        "staff",
        [{"state": "waiting"}, {"state": "held"}],
    )
    assert base64.b64decode(activities[2]["files"][0]["data"]) == PDF.data

    await chat.say("Missed.", by="ann")
    lines = []
    following = asyncio.create_task(
        send(user("person"), forwardedProps={"follow": True}, on_line=lines.append)
    )
    await eventually(lambda: any("Missed." in line for line in lines))
    await chat.say("Unprompted.", by="ann")
    await chat.release(by="ann", note="A secret.")
    events = await following
    assert (text_of(events), events[-1]["type"]) == ("Unprompted.", "RUN_FINISHED")
    assert [words for words in ("secret", "ann", "upset") if words in json.dumps(events)] == []

    await chat.take_over(by="ann")
    await chat.say("While you were away.", by="ann")
    again = asyncio.create_task(send(user("Back.", "m-2")))
    await next_event(chat, "message", lambda event: event.text == "Back.")
    await chat.say("Welcome.", by="ann")
    events = await again
    assert ("While you were away." in json.dumps(events), text_of(events)) == (
        True,
        "Welcome.",
    )
