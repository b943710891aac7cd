"""Each limit in docs/reference.md, at its size and one past it, with encryption, signing and the archive on.

A trial does one thing of a given size. It raises the refusal, or checks that the run took the whole of it.
Declarations, images and full histories have tests of their own.
"""

import asyncio
import base64
import json
import random
import string
from contextlib import AsyncExitStack, nullcontext

import httpx2
import pytest

from tests.agui.test_router import application, user
from tests.conftest import PLAIN
from tests.support.agents import Till, echo, scripted, unique
from tests.support.pictures import PDF
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import Agent, Approval, File, Pending, RunFailed, Tool, ToolbridgeError, ToolContext, tool
from toolbridge.console import serve_console
from toolbridge.temporal.devserver import DevServer
from toolbridge.testing import ScriptedModel, call

PAY = call("pay", order="A", cents=1)
TRIALS = []


@pytest.fixture(scope="module")
def marked_server():
    """Encrypted runs stay off the server that other tests list."""
    with DevServer(config=PLAIN) as running:
        yield running


def trial(limit, *ways):
    def add(function):
        name = function.__name__
        TRIALS.extend(pytest.param(function, limit, way, id=f"{name}-{way}") for way in ways or ["python"])
        return function

    return add


def noise(size):
    """Text that does not compress."""
    return "".join(random.Random(size).choices(string.ascii_letters, k=size))


def holding(name, size):
    """An object of that size as JSON."""
    return {name: noise(size - len(json.dumps({name: ""}, separators=(",", ":"))))}


def measuring(messages):
    return f"{len(messages[-1].text)} characters"


class Refused(Exception):
    pass


class Sender:
    """Sends by the Python client, by the console's API or, for what a customer writes, by AG-UI."""

    def __init__(self, way, client, serve, stack):
        self.way, self.client, self.serve, self._stack = way, client, serve, stack
        self._http = None

    async def launch(self, agent):
        await self.serve(agent)
        return await self.client.start(agent.name, "Go.")

    async def send(self, by_python, path, **body):
        if self.way == "python":
            return await by_python()
        if self._http is None:
            console = await self._enter(serve_console(self.client, port=0, dev_reviewer="ann"))
            token = {"Authorization": f"Bearer {console.sign_in_url.partition('token=')[2]}"}
            self._http = await self._browser(base_url=console.url, headers=token)
        if not (reply := await self._http.post(path, json=body)).is_success:
            assert reply.is_client_error
            raise Refused(reply.text)
        return reply

    async def ask(self, agent, prompt="Go.", *, id=None, context=None, files=()):
        """The agent's answer."""
        await self.serve(agent)
        encoded = [base64.b64encode(data).decode() for data in files]
        if self.way == "agui":
            return await self._ask_as_customer(agent, prompt, encoded)
        id, given = id or unique(), [File(data, name="a.pdf") for data in files]
        await self.send(
            lambda: self.client.start(agent.name, prompt, id=id, context=context, files=given),
            "/api/runs",
            agent=agent.name,
            prompt=prompt,
            id=id,
            context=context or {},
            files=[{"data": data} for data in encoded],
        )
        return (await self.client.run(id).result()).text

    async def decide(self, request, action, **fields):
        run = self.client.run(request.workflow_id)
        await self.send(
            lambda: getattr(run, action)(request.id, by="ann", **fields),
            "/api/decisions",
            workflow_id=run.id,
            request_id=request.id,
            action=action,
            **fields,
        )

    async def _ask_as_customer(self, agent, prompt, files):
        url, browser = await self._enter(application(self.client, agent.name)), await self._browser()
        source = {"type": "data", "mimeType": "application/pdf"}
        parts = [{"type": "document", "source": source | {"value": data}} for data in files]
        body = {"threadId": "t", "runId": "r", "messages": [user([{"type": "text", "text": prompt}, *parts])]}
        reply = await browser.post(url, json=body, headers={"x-customer": unique()})
        events = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: ")]
        if not reply.is_success or events[-1]["type"] == "RUN_ERROR":
            raise Refused(reply.text)
        return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")

    async def _browser(self, **options):
        return await self._enter(httpx2.AsyncClient(timeout=60, trust_env=False, **options))

    async def _enter(self, manager):
        return await self._stack.enter_async_context(manager)


# What people send


@trial(500_000, "python", "console", "agui")
async def prompt(sender, size):
    assert await sender.ask(scripted(measuring), noise(size)) == f"{size} characters"


@trial(500_000)
async def history(sender, size):
    await sender.serve(scripted(lambda messages: str(len(messages[0].text))))
    said = holding("content", size - len('"role":"user",')) | {"role": "user"}
    assert (await sender.client.chat("agent", history=[said]).send("Go.")).text == str(len(said["content"]))


@trial(16_000, "python", "console")
async def context(sender, size):
    agent = scripted([PAY, "Done."], (till := Till()).tool)
    await sender.ask(agent, context=holding("note", size))
    assert till.runs[0][2].context == holding("note", size)


@trial(200, "python", "console")
async def run_id(sender, size):
    assert await sender.ask(scripted([PAY, "Done."], Till().tool), id=unique().ljust(size, "x")) == "Done."


@trial(64)
async def tenant(sender, size):
    await sender.serve(scripted(["Done."]))
    run = await sender.client.tenant("t" * size).start("agent", "Go.", id=unique().ljust(200, "x"))
    assert (await run.result()).text == "Done."


async def sizes_seen_by_a_tool(sender, files):
    @tool(effect="read")
    async def weigh(ctx: ToolContext) -> list[int]:
        """Weigh."""
        return [len(await each.read_async()) for each in ctx.files]

    script = lambda messages: messages[-1].text if messages[-1].role == "tool" else call("weigh")  # noqa: E731
    return json.loads(await sender.ask(scripted(script, weigh), files=files))


@trial(20_000_000, "python", "console", "agui")
async def file(sender, size):
    data = PDF.data + random.Random(1).randbytes(size - len(PDF.data))
    assert await sizes_seen_by_a_tool(sender, [data]) == [size]


@trial(10, "python", "console", "agui")
async def files(sender, size):
    given = [PDF.data + b" " * number for number in range(size)]
    assert await sizes_seen_by_a_tool(sender, given) == list(map(len, given))


@trial(100, "python", "console")
async def queued_messages(sender, size):
    await sender.serve(scripted([PAY], Till(approval=True).tool))
    await (chat := sender.client.chat("agent")).submit("Go.")
    await request_of(chat)
    for _ in range(size):
        await sender.send(lambda: chat.submit("More."), "/api/messages", workflow_id=chat.id, text="More.")

    async def all_wait():
        return len((await chat.status()).backlog.messages) == size

    await eventually(all_wait)


@trial(20_000, "python", "console")
async def staff_message(sender, size):
    await sender.serve(scripted(["Hello."]))
    await (chat := sender.client.chat("agent")).send("Go.")
    await chat.take_over(by="ann")
    text = noise(size)
    await sender.send(lambda: chat.say(text, by="ann"), "/api/replies", workflow_id=chat.id, text=text)
    assert (await chat.history())[-1]["content"] == text


@trial(500_000, "python", "console")
async def completion(sender, size):
    @tool
    def ship() -> Pending:
        """Ship."""
        return Pending("On its way.")

    run = await sender.launch(scripted([call("ship"), "Done."], ship))
    id, result = (await next_event(run, "pending")).call_id, noise(size)
    await sender.send(
        lambda: run.complete(id, result=result),
        "/api/completions",
        workflow_id=run.id,
        call_id=id,
        result=result,
    )
    assert f"{size:,}" in (await run.result()).calls[0].result


@trial(100_000, "python", "console")
async def edited_arguments(sender, size):
    run = await sender.launch(scripted([PAY, "Done."], (till := Till(approval=True)).tool))
    args = holding("order", size - len(',"cents":1')) | {"cents": 1}
    await sender.decide(await request_of(run), "approve", args=args)
    await run.result()
    assert till.paid == [(args["order"], 1)]


@trial(10, "python", "console")
async def edits(sender, size):
    run = await sender.launch(scripted([PAY], Till(approval=Approval(quorum=2)).tool))
    for cents in range(2, size + 2):
        await request_of(run)
        await sender.decide((await run.status()).requests[0], "approve", args={"order": "A", "cents": cents})
    assert (await run.status()).requests[0].args["cents"] == size + 1


@trial(2_000, "python", "console")
async def reason(sender, size):
    run = await sender.launch(scripted([PAY, "Done."], Till(approval=True).tool))
    await sender.decide(await request_of(run), "deny", reason=noise(size))
    assert noise(size) in (await run.result()).calls[0].result


@trial(200)
async def reviewers_name(sender, size):
    run = await sender.launch(scripted([PAY, "Done."], Till(approval=True).tool))
    await run.approve((await request_of(run)).id, by=noise(size))
    assert (await run.result()).calls[0].approved_by == [noise(size)]


@trial(8_000)
async def groups(sender, size):
    run = await sender.launch(scripted([PAY, "Done."], (till := Till(approval=True)).tool))
    names = [noise(size)[first : first + 100] for first in range(0, size, 100)]
    await run.approve((await request_of(run)).id, by="ann", groups=names)
    await run.result()
    assert len(till.runs) == 1


# What an application and its model make


async def turn_of(sender, calls, *tools):
    """The calls of a turn, or what the model was told in their place."""
    script = lambda messages: calls if len(messages) == 1 else messages[-1].text  # noqa: E731
    result = await (await sender.launch(scripted(script, *tools))).result()
    if not result.calls or result.errors:
        raise Refused(result.text)
    return result.calls


@trial(200_000)
async def instructions(sender, size):
    assert await sender.ask(scripted(["Done."], instructions=lambda ctx: noise(size))) == "Done."


@trial(128)
async def calls_in_a_turn(sender, size):
    assert len(await turn_of(sender, [call("echo", text=noise(7_000))] * size, echo)) == size


@trial(100_000)
async def arguments(sender, size):
    asked = call("pay", **holding("order", size - len(',"cents":1')), cents=1)
    asked.arguments = json.dumps(json.loads(asked.arguments), separators=(",", ":"))
    await turn_of(sender, [asked], (till := Till()).tool)
    assert till.paid == [(json.loads(asked.arguments)["order"], 1)]


@trial(32)
async def depth_of_arguments(sender, size):
    given, nested = [], json.loads('{"a":' * size + "1" + "}" * size)

    async def keep(args, ctx):
        given.append(args)

    await turn_of(
        sender,
        [call("keep", **nested)],
        Tool.from_schema("keep", "Keep.", {"type": "object", "properties": {"a": {}}}, keep),
    )
    assert given == [nested]


@trial(10)
async def subagents_in_a_turn(sender, size):
    helper = Agent("helper", ScriptedModel(["Done."])).as_tool()
    assert len(await turn_of(sender, [call("helper", task="Go.")] * size, helper)) == size


@trial(200_000)
async def result(sender, size):
    @tool(max_result_chars=200_000)
    def fetch() -> str:
        """Fetch."""
        return noise(size)

    (made,) = await turn_of(sender, [call("fetch")], fetch)
    if made.result != noise(size):
        raise Refused(made.result[200_000:])


@pytest.mark.slow
@pytest.mark.usefixtures("encryption", "signing", "store")
@pytest.mark.parametrize("is_past", [False, True], ids=["at", "past"])
@pytest.mark.parametrize(("attempt", "limit", "way"), TRIALS)
async def test_a_limit_takes_its_size_and_names_itself_past_it(client, serve, attempt, limit, way, is_past):
    async with AsyncExitStack() as stack, asyncio.timeout(120):
        refusal = pytest.raises((Refused, RunFailed, ToolbridgeError), match=rf"\b({limit}|{limit:,})\b")
        with refusal if is_past else nullcontext():
            await attempt(Sender(way, client, serve, stack), limit + is_past)
