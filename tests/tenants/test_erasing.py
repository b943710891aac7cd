"""An erased customer is nowhere in Temporal or the store, and is not paid again."""

import hashlib
import json

import pytest
import zstandard
from temporalio.service import RPCError

from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, by_order, unique
from tests.support.tickets import answer, clerk, ticket
from tests.support.waiting import eventually, request_of
from toolbridge import File, ToolbridgeError
from toolbridge.audit.verifying import verification_of
from toolbridge.client.erasing import runs
from toolbridge.errors import StoreFailed
from toolbridge.store.objects import Store

pytestmark = pytest.mark.usefixtures("store")
WHY = {"by": "lead-1", "reason": "They asked."}


def payloads_in(message):
    if message.DESCRIPTOR.name == "Payload":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            many = value.values() if hasattr(value, "values") else value if field.is_repeated else [value]
            for inner in (each for each in many if hasattr(each, "ListFields")):
                yield from payloads_in(inner)


async def places_with(client, text):
    """Every workflow of the test's queue and every stored object that has the text, once decrypted."""
    codec, found = client.temporal.data_converter.payload_codec, set()
    async for listed in client.temporal.list_workflows(f"TaskQueue = '{client.settings.task_queue}'"):
        try:
            events = (
                await client.temporal.get_workflow_handle(listed.id, run_id=listed.run_id).fetch_history()
            ).events
        except RPCError:
            events = []
        payloads = [each for part in (listed.raw_info, *events) for each in payloads_in(part)]
        for data in (each.data for each in (await codec.decode(payloads) if codec else payloads)):
            if text.encode() in (
                zstandard.decompress(data) if data.startswith(zstandard.FRAME_HEADER) else data
            ):
                found.add(listed.workflow_type)
    store = Store(client.settings.store, codec)
    return found | {
        name.split("/")[0] for name in await store.names("") if text.encode() in await store.get(name)
    }


async def records_of(client):
    return [record async for record in client.audit()]


@pytest.mark.slow
@pytest.mark.own_server
@pytest.mark.usefixtures("encryption", "signing")
async def test_a_customer_is_erased_everywhere_and_is_not_paid_again(client, serve):
    till = Till(key=by_order, approval=True, undo=lambda args, result, ctx: "Taken back.")
    await serve(clerk(till.tool))
    north, south, secret = client.tenant(unique()), client.tenant(unique()), "zebra-7731"

    async def pay(shop, order, customer, *files):
        prompt = json.dumps({"tool": "pay", "order": order, "cents": 1})
        run = await shop.start("agent", prompt, context={"customer": customer, "name": order}, files=files)
        return run, await request_of(run)

    own, common = File(secret.encode(), name="own.txt"), File(b"terms", name="terms.txt")
    for shop, order, customer, files in [
        (north, secret, "c-1", [own, common]),
        (north, "B", "c-10", [common]),
        (south, "C", "c-1", []),
    ]:
        run, request = await pay(shop, order, customer, *files)
        await run.preview(request.id, args={"order": order, "cents": 2})
        await run.approve(request.id, by="reviewer-1")
        await run.result()
    waiting, _ = await pay(north, f"{secret}-2", "c-1")

    async def is_written():
        return len(await records_of(client)) == 3 and len(await north.runs()) == 3

    await eventually(is_written)
    everywhere = {
        "files",
        "audit",
        "undo",
        *(f"toolbridge.{kind}" for kind in ("run", "key", "archive", "preview")),
    }
    plan = await north.erase(context={"customer": "c-1"}, audit=True, dry_run=True, **WHY)
    assert (len(plan.runs), plan.cancelled, plan.files, plan.shared_files, plan.keys) == (
        2,
        [waiting.id],
        1,
        1,
        2,
    )
    assert await places_with(client, secret) == everywhere

    async def only_in(places):
        return await places_with(client, secret) == places

    done = await north.erase(context={"customer": "c-1"}, **WHY)
    assert (done.runs, done.files, done.records, done.kept) == (plan.runs, 1, 0, [])
    await eventually(lambda: only_in({"audit"}))
    again = await north.erase(context={"customer": "c-1"}, audit=True, **WHY)
    assert (again.runs, again.files, again.keys, again.records, again.kept) == (
        [],
        0,
        0,
        3,
        [],
    )  # a cancellation too
    assert await only_in(set())

    left = await records_of(north)
    [paid] = [record for record in left if record.erased and record.effects == 1]
    assert (paid.call.approved_by, verification_of(paid, client.settings.trusted_keys)) == (
        ["reviewer-1"],
        "erased",
    )
    assert "reviewer-1" in (await cli("audit", "--csv", "--verify", "--tenant", north.home)).stdout
    acts = [record for record in left if record.call.tool == "toolbridge.erase"]
    assert (acts[0].people, "c-1" in acts[0].to_json().decode()) == (["lead-1"], False)
    assert (
        len(await north.runs()),
        len(await south.runs()),
        "files" in await places_with(client, "terms"),
    ) == (1, 1, True)
    assert "already" in await answer(north, secret)
    assert [order for order, _ in till.paid] == [secret, "B", "C"]


@pytest.mark.slow
async def test_a_call_in_doubt_is_kept_until_it_is_resolved(client, serve):
    await serve(clerk(Till(RuntimeError("The line dropped."), key=by_order).tool))
    shop = client.tenant(unique())
    request = await request_of(run := await ticket(shop, customer="c-1"), "in_doubt")
    await eventually(shop.pending)
    command = ["erase", "-c", "customer=c-1", "--reason", "They asked.", "--tenant", shop.home]
    asked = await cli(*command, input="n\n", code=1)
    assert ("in doubt" in asked.output, (await run.status()).backlog.cancelled_by) == (True, None)
    first = await cli_json(*command, "--yes", code=1)
    assert (first["runs"], first["kept"]) == ([], [{"what": run.id, "why": runs.IN_DOUBT}])
    await run.resolve(request.id, by="lead-1", happened=True, result="Paid to c-1.")
    assert "Erased 1 run" in (await cli(*command, input="y\n")).stdout
    held = await shop.key("pay", "A")
    assert (held.state, held.result, held.purpose.args) == ("done", "(erased)", None)


async def test_what_cannot_be_removed_is_reported(client, serve, store, monkeypatch):
    """A file that an earlier release saved for someone else, and a store that will not delete."""
    await serve(clerk(Till().tool))
    (store / "files").mkdir(parents=True)
    (old := store / "files" / hashlib.sha256(b"old").hexdigest()).write_bytes(b"old")
    context, prompt = {"customer": unique()}, json.dumps({"tool": "pay", "order": "A", "cents": 1})
    await (await client.start("agent", prompt, context=context, files=[File(b"old", name="a.txt")])).result()
    await eventually(lambda: records_of(client))
    await eventually(lambda: client.runs(context=context))

    async def refuse(self, name):
        raise StoreFailed("AccessDenied")

    with monkeypatch.context() as locked:
        locked.setattr(Store, "delete", refuse)
        first = await client.erase(context=context, audit=True, **WHY)
    reasons = {kept.what.rpartition("/")[0][:5]: kept.why for kept in first.kept if "users" not in kept.what}
    assert (first.records, reasons["audit"], "earlier release" in reasons["files"]) == (
        0,
        "AccessDenied",
        True,
    )
    assert (await client.erase(context=context, audit=True, **WHY)).records == 1
    assert (old.exists(), await places_with(client, context["customer"]) & {"audit", "files"}) == (
        True,
        set(),
    )


@pytest.mark.parametrize("context", [{}, None, {"customer": ""}, {"customer": None}, {"_pin": "1"}])
async def test_a_context_that_names_nobody_is_refused(client, context):
    with pytest.raises(ToolbridgeError, match="context"):
        await client.erase(context=context, **WHY)
