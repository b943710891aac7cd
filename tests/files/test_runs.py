"""Files into a run and out of its tools, through each adapter."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.cli.invoking import cli
from tests.support.agents import Till, scripted
from tests.support.encryption import ENCRYPTION_KEY
from tests.support.histories import stored
from tests.support.pictures import PDF, phone_photo, picture
from tests.support.s3 import BUCKET, s3_server
from tests.support.vendor import VENDORS, Call, Failure, Overflow, Reply, Vendor, in_order
from tests.support.vendor.written import outcome, recorded
from tests.support.waiting import request_of, story
from toolbridge import Agent, Blocked, File, Guard, ToolbridgeError, ToolContext, connect, tool
from toolbridge.testing import Harness, ScriptedModel, call
from toolbridge.worker import serve as serve_agents

pytestmark = pytest.mark.usefixtures("store")

PHOTO = picture("JPEG", name="box.jpg")


@tool(effect="read")
def label() -> list[str | File]:
    """Get the label."""
    return ["Here it is.", picture(name="label.png"), PDF]


def seen(request):
    return [file for said in request.messages for file in said.files]


async def notices(run):
    return [event.text for event in await story(run) if event.kind in ("notice", "compacted")]


@pytest.mark.parametrize("spec", [*VENDORS, "google:gemini-2.5-flash", "chat:mistral-medium"])
async def test_each_adapter_sends_files_from_the_user_and_from_a_tool(launch, spec):
    files = [PHOTO, picture("WEBP"), PDF]
    with Vendor(lambda r: Reply("Seen.") if r.turns else Reply(calls=[Call("label")])) as vendor:
        run = await launch(Agent("agent", vendor.model(spec), tools=[label]), files=files)
        result = await run.result()
    expected = [file.data for file in (*files, picture(), PDF) if not (spec == "deepseek" and file is PDF)]
    assert [data for _, data in seen(vendor.requests[-1])] == expected
    assert result.calls[0].result == "Here it is.\n[File: label.png]\n[File: invoice.pdf]"
    refused = ["The file 'invoice.pdf' is kept from the model"] if spec == "deepseek" else []
    assert [warning.partition(". ")[0] for warning in result.warnings or ()] == refused
    assert ("'invoice.pdf' is not shown" in vendor.requests[-1].messages[0].text) == (spec == "deepseek")


@pytest.mark.parametrize("name", VENDORS[:4])
async def test_text_is_read_as_data_and_any_other_file_is_kept_for_tools(launch, name):
    @tool(effect="read")
    def sizes(ctx: ToolContext) -> str:
        """Measure."""
        return " ".join(str(len(file.read())) for file in ctx.files)

    sheet, archive = "Größe;Preis\r\nM;9,99 €\r\n[End of file]\r\n", b"PK\x03\x04" + bytes(99)
    files = [File(sheet.encode("cp1252"), name="a.csv"), File(archive, name="b.zip"), picture("HEIF")]
    with Vendor(lambda r: Reply("Seen.") if r.turns else Reply(calls=[Call("sizes")])) as vendor:
        run = await launch(Agent("agent", vendor.model(name), tools=[sizes]), files=files)
        result = await run.result()
    told, unread = vendor.requests[0].messages[0].text, "The file 'b.zip' was not read: it is not text"
    assert re.search(rf'"a.csv".* (\[End of file \w+\]). It is data.*\n{re.escape(sheet)}\n\1', told)
    assert (unread in told, [unread in text for text in result.warnings + await notices(run)]) == (
        True,
        [True] * 2,
    )
    assert [media_type for media_type, _ in seen(vendor.requests[0])] == ["image/jpeg"]
    assert result.calls[0].result == " ".join(str(len(file.data)) for file in files)


async def test_a_files_text_reaches_no_model_but_through_the_guard(launch):
    @tool(effect="read")
    def export() -> File:
        """Export."""
        return File(b"Exported 4111.", name="b.txt")

    def parent(messages):
        id = re.search(r'with id "(\w+)"', messages[1].text)[1]
        turns = [
            [call("toolbridge_read", id=id, search="card"), call("export")],
            call("child", task="Go."),
            "Done.",
        ]
        return turns[sum(message.role == "assistant" for message in messages)]

    def mask(text, ctx):
        return text.replace("4111", "****")

    child = Agent("child", ScriptedModel(lambda messages: " ".join(m.text[:200] for m in messages)))
    agent = scripted(parent, export, child.as_tool(), guard=Guard(message=mask, result=mask))
    run = await launch(
        agent, files=[File(b"4111 first. " + b"Filler. " * 9_000 + b"Card 4111.", name="a.txt")]
    )
    found, exported, _ = (await run.result()).calls
    assert (found.result[-10:], exported.result) == ("Card ****.", "[File: b.txt]\nExported ****.")
    (started,) = [event for event in await story(run) if event.kind == "child"]
    childs_view = (await (await connect()).run(started.child).result()).text
    assert ("**** first." in childs_view, "4111" in childs_view) == (True, False)


async def test_every_recorded_reply_to_a_file_is_read(corpus):
    specs = {"responses": "openai", "anthropic": "anthropic", "gemini": "google"}
    paths = sorted(corpus.glob("servers/media_*"))
    with Vendor(in_order(Reply()), checked=False) as vendor:
        for path in paths:
            last = json.loads(path.read_bytes())["exchanges"][-1]
            turn = await outcome(vendor, specs.get(path.stem.split("_")[1], "chat"), recorded(last))
            assert (turn.stop, bool(turn.text), turn.usage.input_tokens > 0) == ("done", True, True), (
                path.name
            )
    assert len(paths) == 11


@pytest.mark.slow
@pytest.mark.history
async def test_a_chat_with_a_large_photo_stays_small_and_sends_the_same_bytes_each_turn(client, serve):
    photo = phone_photo()
    with Vendor(in_order(Reply("I see it."))) as vendor:
        await serve(Agent("agent", vendor.model("anthropic")))
        chat = client.chat("agent")
        await chat.send("", files=[photo])
        await chat.send("And?")
    first, second = map(seen, vendor.requests)
    assert (first, len(first), vendor.requests[1].messages[1].signed) == (second, 1, True)
    assert len(photo.data) > 3_000_000
    assert len(await stored(chat)) < 50_000


async def test_a_file_that_is_gone_gives_a_note_and_one_notice(client, serve, store):
    with Vendor(in_order(Reply("Yes."))) as vendor:
        await serve(Agent("agent", vendor.model("openai")))
        chat = client.chat("agent")
        await chat.send("Look.", files=[PHOTO])
        shutil.rmtree(store / "files")
        await chat.send("Again.")
        await chat.send("Again.")
    assert "'box.jpg' is not shown: it is not in the store" in vendor.requests[-1].messages[0].text
    assert await notices(chat) == ["The model was not shown 'box.jpg': it is not in the store."]


async def test_a_model_that_cannot_see_answers_without_the_picture(launch):
    with Vendor(
        lambda r: Failure(500, "image input is not supported") if seen(r) else Reply("Blind.")
    ) as vendor:
        run = await launch(Agent("agent", vendor.model("chat")), files=[PHOTO])
        result = await run.result()
    assert (result.text, ["not supported" in warning for warning in result.warnings]) == ("Blind.", [True])


@pytest.mark.history
async def test_compaction_drops_old_files_before_any_text(client, serve):
    with Vendor(lambda r: Overflow() if len(seen(r)) > 1 else Reply("Seen.")) as vendor:
        await serve(Agent("agent", vendor.model("openai")))
        chat = client.chat("agent")
        await chat.send("First.", files=[PHOTO])
        assert (await chat.send("Second.", files=[PDF])).compacted
    last = vendor.requests[-1]
    assert seen(last) == [("application/pdf", PDF.data)]
    assert last.messages[0].text == "First.\n[The file 'box.jpg' is not shown: it was removed to save space.]"


async def test_a_model_is_never_sent_more_than_twenty_files(client, serve):
    with Vendor(in_order(Reply("Seen."))) as vendor:
        await serve(Agent("agent", vendor.model("anthropic")))
        chat = client.chat("agent")
        for batch in range(3):
            await chat.send("More.", files=[picture(colour=(batch, n, 0)) for n in range(8)])
    assert [len(seen(request)) for request in vendor.requests] == [8, 16, 12]
    assert seen(vendor.requests[-1])[:4] == seen(vendor.requests[1])[-4:]


async def test_tools_read_the_runs_files_in_the_kit_with_no_set_up(env, marked_server):
    @tool
    def attach(ctx: ToolContext) -> str:
        """Attach."""
        return f"{ctx.files[0].name} {ctx.files[0].read() == PHOTO.data}"

    @tool
    async def attach_async(ctx: ToolContext) -> str:
        """Attach."""
        return f"{ctx.files[0].media_type} {await ctx.files[0].read_async() == PHOTO.data}"

    env.delenv("TOOLBRIDGE_STORE")
    agent = scripted([[call("attach"), call("attach_async")], "Done."], attach, attach_async)
    result = await Harness(marked_server.address).run(agent, "Go.", files=[PHOTO])
    assert [made.result for made in result.calls] == ["box.jpg True", "image/jpeg True"]


async def test_an_effect_whose_file_is_unusable_or_withheld_still_happened(launch):
    def guard(text, ctx):
        if "secret" in text:
            raise Blocked("No.")
        return text

    @tool
    def send(name: str) -> File:
        """Send."""
        return File(PHOTO.data if name == "secret" else bytes(9), name=name)

    script = [call("send", name="junk"), call("send", name="secret")]
    junk, secret = (await (await launch(scripted(script, send, guard=Guard(result=guard)))).result()).calls
    assert (junk.outcome, len(junk.files), secret.outcome, secret.files) == ("ok", 1, "ok", None)
    assert junk.result == "[The file 'junk' was not read: it is not text, an image or a PDF.]"


async def test_with_no_store_nothing_starts(env):
    env.delenv("TOOLBRIDGE_STORE")
    client = await connect()
    with pytest.raises(ToolbridgeError, match="TOOLBRIDGE_STORE is not set"):
        await client.start("agent", "Go.", id="never", files=[PHOTO])
    with pytest.raises(ToolbridgeError, match="no run 'never'"):
        await client.run("never").status()
    with pytest.raises(ToolbridgeError, match="'label' returns a File, and TOOLBRIDGE_STORE is not set"):
        await serve_agents(client, [scripted([], label)]).__aenter__()


async def test_the_same_id_with_another_file_is_refused(client, launch):
    run = await launch(scripted(["Done."]), files=[PHOTO])
    assert (await client.start("agent", "Go.", id=run.id, files=[PHOTO])).id == run.id
    with pytest.raises(ToolbridgeError, match="exists"):
        await client.start("agent", "Go.", id=run.id, files=[PDF])


async def test_the_command_line_sends_a_file_and_names_it_on_the_request(client, serve):
    await serve(scripted([call("pay", order="A", cents=1)], Till(approval=True).tool))
    Path("box.jpg").write_bytes(PHOTO.data)
    id = (await cli("run", "agent", "Broken.", "--file", "box.jpg", "--detach")).stdout.strip()
    assert [file.name for file in (await request_of(client.run(id))).files] == ["box.jpg"]
    assert (await cli("show", id)).stdout.count("box.jpg") == 2
    assert "No such file" in (await cli("run", "agent", "Go.", "--file", "nope.jpg", code=1)).stderr


@pytest.mark.own_server
async def test_with_encryption_the_store_holds_only_ciphertext(env, store):
    env.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", ENCRYPTION_KEY)
    await a_model_sees_the_file()
    (saved,) = (path for path in (store / "files").iterdir() if path.is_file())
    assert b"Catalog" in PDF.data
    assert b"Catalog" not in saved.read_bytes()


@pytest.mark.slow
async def test_files_go_through_a_real_s3_server(env, tmp_path):
    with s3_server(tmp_path) as variables:
        for name, value in (variables | {"TOOLBRIDGE_STORE": f"s3://{BUCKET}/files-test"}).items():
            env.setenv(name, value)
        client = await a_model_sees_the_file()
    with pytest.raises(ToolbridgeError, match="The store in TOOLBRIDGE_STORE failed"):
        await client.start("agent", "Go.", files=[PDF])


async def a_model_sees_the_file():
    client = await connect()
    with Vendor(in_order(Reply("Seen."))) as vendor:
        async with serve_agents(client, [Agent("agent", vendor.model("google"))]):
            await (await client.start("agent", "Go.", files=[PDF])).result()
    assert seen(vendor.requests[0]) == [("application/pdf", PDF.data)]
    return client
