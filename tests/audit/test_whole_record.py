"""The archive holds whatever began, and what people did apart from calls."""

import asyncio
import csv
import io
import threading
from datetime import timedelta
from unittest import mock

import pytest

from tests.audit.archived import archived
from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, by_order, scripted
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import Approval, Limit, RunFailed, ToolbridgeError, tool
from toolbridge.activities import archive
from toolbridge.activities.runtime import quotas
from toolbridge.activities.tools import idempotency, late_results
from toolbridge.testing import call
from toolbridge.worker import serve as serving
from toolbridge.workflows import archive as archival

pytestmark = pytest.mark.usefixtures("store")
PAY, SECOND = call("pay", order="A", cents=500), timedelta(seconds=1)


async def sheet(*options):
    printed = (await cli("audit", "--csv", *options)).stdout_bytes.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(printed, newline="")))


async def only_record(client, where):
    async def found():
        (record,) = await archived(client, 1)
        return where(record) and record

    return await eventually(found)


@pytest.mark.history
async def test_a_terminated_payment_is_archived_and_its_late_result_completes_the_record(client, launch):
    release = asyncio.Event()
    run = await launch(scripted([PAY, "Done."], (till := Till(release.wait, key=by_order)).tool))
    await eventually(lambda: till.runs)
    await run.handle.terminate()
    await archived(client, 1)
    assert [(row["outcome"], row["effects"]) for row in await sheet()] == [("unknown", "unknown")]
    release.set()
    record = await only_record(client, lambda record: record.call.outcome)
    assert (record.call.result, record.effects, len(await sheet())) == ("paid 500", 1, 1)
    assert (await client.key("pay", "A")).state == "done"


@pytest.mark.slow
async def test_a_late_result_completes_the_record_though_no_worker_serves_its_locks(
    client, serve, monkeypatch
):
    for module, name in ((idempotency, "_PATIENCE"), (quotas, "_PATIENCE"), (late_results, "_RPC_TIMEOUT")):
        monkeypatch.setattr(module, name, 2 * SECOND)
    release = asyncio.Event()
    till = Till(release.wait, key=by_order, limits=[Limit("day", count=5, window=timedelta(days=1))])
    async with serving(client, [agent := scripted([PAY, "Done."], till.tool)]):
        run = await client.start("agent", "Go.")
        await eventually(lambda: till.runs)
        await run.handle.terminate()
        await archived(client, 1)
        release.set()  # the tool returns while its worker stops
    await serve(agent)
    assert (await only_record(client, lambda record: record.call.outcome)).effects == 1


async def test_the_archive_asks_nothing_of_an_execution_that_is_still_open(client, launch, monkeypatch):
    monkeypatch.setattr(archival, "_FIRST_LOOK", SECOND / 10)
    monkeypatch.setattr(archive, "_record_in", asked := mock.AsyncMock())
    monkeypatch.setattr(archive, "described", looked := mock.AsyncMock(wraps=archive.described))
    release = asyncio.Event()
    await launch(scripted([PAY, "Done."], Till(release.wait).tool))
    await eventually(lambda: looked.await_count > 1)
    assert not asked.called
    release.set()
    assert (await archived(client, 1))[0].effects == 1


@pytest.mark.slow
async def test_the_run_that_settles_an_inherited_attempt_completes_its_record(client, launch):
    till = Till(asyncio.Event().wait, key=by_order, timeout=2 * SECOND)
    first = await launch(scripted([PAY, "Done."], till.tool))
    await eventually(lambda: till.runs)
    await first.handle.terminate()
    second = await client.start("agent", "Again.")
    await second.resolve((await request_of(second, "in_doubt")).id, by="reviewer-1", happened=True)
    await second.result()

    async def effects():
        return {record.run.workflow_id: record.effects async for record in client.audit()}

    async def are_known():
        return await effects() == {first.id: 1, second.id: 0}

    await eventually(are_known)


@pytest.mark.slow
async def test_a_late_result_that_contradicts_a_person_is_counted_and_takes_the_key(client, launch):
    release = threading.Event()

    @tool(key=by_order, timeout=SECOND / 2)
    def pay(order: str, cents: int):
        """Pay."""
        return release.wait(30) and "paid"

    run = await launch(scripted([PAY, "Done."], pay))
    doubt = await request_of(run, "in_doubt")
    await run.cancel()
    await run.resolve(doubt.id, by="reviewer-1", happened=False)
    with pytest.raises(RunFailed):
        await run.result()
    assert (await client.key("pay", "A")).state == "free"
    release.set()

    async def counted():
        return [record async for record in client.audit(tool="pay") if record.effects == 1]

    (record,) = await eventually(counted)
    assert (record.call.outcome, (await client.key("pay", "A")).state) == ("stopped", "done")


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.usefixtures("signing")
async def test_forgetting_gives_a_new_idempotency_key_and_is_on_record(client, serve):
    await serve(scripted([PAY, "Done."], (till := Till(approval=True, key=by_order)).tool))

    async def paid():
        run = await client.start("agent", "Go.")
        await run.approve((await request_of(run)).id, by="reviewer-1")
        await run.result()
        return run

    first = await paid()
    await client.forget("pay", "A", by="lead-2", reason="It bounced.", held_by=first.id)
    second = await paid()
    stale = ("keys", "forget", "pay", "A", "--reason", "It bounced.", "--held-by", first.id)
    assert second.id in (await cli(*stale, code=1)).stderr
    with pytest.raises(ToolbridgeError, match="holder has changed"):
        await client.forget("pay", "A", by="lead-3", reason="It bounced.", held_by=first.id)
    await client.forget("pay", "A", by="lead-3", reason="Again.")
    await paid()
    assert len(set(till.keys)) == 3

    await archived(client, 5)
    (row,) = await sheet("--person", "Lead-2")
    assert (row["tool"], row["workflow_id"], row["decisions"]) == (
        "toolbridge.forget",
        first.id,
        "lead-2: It bounced.",
    )
    assert [each["proof"] for each in await cli_json("audit", "--verify", "--tool", "pay")] == [
        "verified"
    ] * 3


@pytest.mark.history
async def test_a_cancellation_is_on_record_with_who_and_why(client, launch):
    run = await launch(scripted([PAY], Till(approval=True).tool), context={"customer": "c-1"})
    await request_of(run)
    await cli("cancel", run.id, "--by", "lead-2", "--reason", "Fraud.")
    (record,) = await archived(client, 1, person="lead-2", context={"customer": "c-1"})
    assert (record.call.tool, record.call.result, record.effects) == ("toolbridge.cancel", "Fraud.", 0)
    assert (await next_event(run, "notice")).text == "lead-2 cancelled the run: Fraud."


@pytest.mark.slow
async def test_the_sheet_shows_each_version_and_sums_to_the_payments(client, launch):
    gate = Approval(quorum=2, preview=lambda args, ctx: f"Pay {args.cents} for {args.order}.")
    till = Till(approval=gate, key=by_order)
    run = await launch(
        scripted([call("pay", order="A", cents=600), call("pay", order="B", cents=1), "Done."], till.tool)
    )
    first, lower = await request_of(run), {"order": "A", "cents": 200}
    await run.approve(first.id, by="reviewer-1")
    await run.approve(first.id, by="reviewer-2", args=lower)
    await run.approve((edited := await request_of(run, but=[first])).id, by="reviewer-3")
    await run.approve((await request_of(run, but=[first, edited])).id, by="reviewer-1", args=lower)
    await archived(client, 2)
    paid, repeat = await sheet()
    assert paid["versions"] == (
        '1: {"order":"A","cents":600} Pay 600 for A.; 2: {"order":"A","cents":200} Pay 200 for A.'
    )
    assert paid["decisions"] == (
        "reviewer-1 approved (saw version 1); reviewer-2 edited and approved (saw version 1); "
        "reviewer-3 approved (saw version 2)"
    )
    assert [(row["outcome"], row["effects"]) for row in (paid, repeat)] == [("ok", "1"), ("repeat", "0")]
    assert ("for B" in repeat["preview"], till.paid) == (False, [("A", 200)])
