"""A record that outlasts its run."""

import csv
import io
import json
from datetime import timedelta
from pathlib import Path

import pytest

from tests.audit.archived import archived, record
from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, echo, scripted
from tests.support.encryption import ENCRYPTION_KEY
from tests.support.s3 import BUCKET, s3_server
from tests.support.telemetry import Scrape
from tests.support.waiting import eventually, request_of
from toolbridge import Agent, Approval, Client, DecisionRefused, RunFailed, connect
from toolbridge.audit.archive import Archive, AuditFilter, name_of
from toolbridge.signing import new_pair
from toolbridge.store.objects import Store
from toolbridge.telemetry.metrics import with_prometheus
from toolbridge.temporal.devserver import free_port
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import serve as serving

pytestmark = pytest.mark.usefixtures("store")
PAY = call("pay", order="A", cents=500)


@pytest.fixture
def archive(store):
    return Archive(Store(store.as_uri(), None))


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.usefixtures("signing")
async def test_each_call_with_an_effect_or_a_request_is_archived(client, launch, store):
    till = Till(approval=Approval(when=lambda args, ctx: args.cents > 1, groups=["finance"]))
    script = [[call("echo", text="x"), call("pay"), call("pay", order="B", cents=1)], PAY, PAY, "Done."]
    run = await launch(
        scripted(script, till.tool, echo), context={"customer": "c-1", "_pin": "9z9z"}, by="starter-1"
    )
    first = await request_of(run)
    with pytest.raises(DecisionRefused):
        await run.approve(first.id, by="other-2")
    await run.approve(first.id, by="finance-3", groups=["finance"])
    await run.deny(
        (await request_of(run, but=[first])).id, by="finance-3", groups=["finance"], reason="Twice."
    )
    result = await run.result()

    records = await archived(client, 3)
    assert [r.call for r in records] == result.calls[2:]
    assert {(r.run.workflow_id, r.run.started_by, r.run.context["customer"]) for r in records} == {
        (run.id, "starter-1", "c-1")
    }
    assert not any(b"9z9z" in path.read_bytes() for path in store.rglob("*.json"))
    assert [r["proof"] for r in await cli_json("audit", "--verify")] == [
        "no decision",
        "verified",
        "verified",
    ]
    assert len(await cli_json("audit", "--person", "OTHER-2")) == 1
    assert "finance-3 (finance) denied: Twice." in (await cli("audit")).stdout
    assert [summary.id for summary in await client.runs(search=run.id)] == [run.id]


async def test_a_withdrawn_request_and_a_childs_call_are_archived(client, launch):
    child = Agent("refunds", ScriptedModel([PAY, "Paid."]), tools=[Till(approval=True).tool])
    run = await launch(scripted([call("refunds", task="Pay."), "Done."], child.as_tool()))
    await request_of(run)
    await run.cancel()
    with pytest.raises(RunFailed):
        await run.result()
    [found] = await archived(client, 1, tool="pay")
    assert (found.parent, found.call.outcome) == (run.id, "stopped")


@pytest.mark.slow
@pytest.mark.hasty
@pytest.mark.history
async def test_each_call_is_archived_once_across_continue_as_new(client, launch):
    script = [[call("pay", order=str(n), cents=c) for c in (1, 2)] for n in range(6)]
    run = await launch(scripted([*script, "Done."], Till().tool))
    began_as = (await run.handle.describe()).raw_info.first_run_id
    result = await run.result()
    assert (await run.handle.describe()).run_id != began_as
    assert sorted(r.call.id for r in await archived(client, 12)) == [made.id for made in result.calls]


async def test_a_store_that_is_down_delays_no_payment_loses_no_record_and_is_counted(client, store, caplog):
    store.mkdir()
    (store / "audit").touch()  # a file where the folder must be
    till, address = Till(), f"127.0.0.1:{free_port()}"
    agent = scripted([PAY, call("pay", order="B", cents=1), "Done."], till.tool)
    async with serving(Client(await with_prometheus(client.temporal, address), client.settings), [agent]):
        assert (await (await client.start("agent", "Pay.")).result()).text == "Done."
        await eventually(lambda: Scrape(address)("toolbridge_archive_failures_total", agent="agent") >= 2)
    assert "audit record not archived yet" in caplog.text
    (store / "audit").unlink()
    async with serving(client, [agent]):
        assert [r.call.arguments["order"] for r in await archived(client, 2)] == ["A", "B"]
    assert len(till.paid) == 2


async def test_a_store_that_is_set_under_an_open_run_gets_its_later_calls(client, env):
    env.delenv("TOOLBRIDGE_STORE")
    agent = scripted([call("pay", order="B", cents=1), PAY, "Done."], Till(approval=True).tool)
    async with serving(await connect(), [agent]):
        run = await client.start("agent", "Pay.")
        await run.approve((first := await request_of(run)).id, by="reviewer-1")
        second = await request_of(run, but=[first])
    async with serving(client, [agent]):
        await run.approve(second.id, by="reviewer-1")
        result = await run.result()
        assert [r.call for r in await archived(client, 1)] == result.calls[1:]
    assert (await run.status()).state == "completed"  # by replay, with no worker's settings


@pytest.mark.own_server
async def test_records_are_encrypted_and_read_with_no_temporal(env, store):
    env.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", ENCRYPTION_KEY)
    async with serving(client := await connect(), [scripted([PAY, "Done."], Till().tool)]):
        await client.start("agent", "Pay.", context={"customer": "secret"})
        await archived(client, 1)
    assert [b"secret" in path.read_bytes() for path in store.rglob("*.json")] == [False]
    env.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{free_port()}")
    assert len(await cli_json("audit", "-c", "customer=secret")) == 1
    env.delenv("TOOLBRIDGE_ENCRYPTION_KEYS")
    assert "TOOLBRIDGE_ENCRYPTION_KEYS" in (await cli("audit", code=1)).stderr


@pytest.mark.slow
@pytest.mark.usefixtures("signing")
async def test_verify_finds_what_was_changed(client, launch, store, env):
    till = Till(RuntimeError(), approval=Approval(quorum=2), timeout=timedelta(seconds=5))
    run = await launch(scripted([PAY, "Done."], till.tool), context={"customer": "c-1"})
    await run.approve((first := await request_of(run)).id, by="reviewer-1")
    await run.approve(first.id, by="reviewer-2", args={"order": "x" * 3000, "cents": 400})
    await run.approve((await request_of(run, but=[first])).id, by="reviewer-3")
    await run.resolve((await request_of(run, "in_doubt")).id, by="reviewer-1", happened=True)
    await archived(client, 1)
    [path] = store.rglob("*.json")
    original = path.read_text()

    async def proof(change, code=1):
        change(changed := json.loads(original))
        path.write_text(json.dumps(changed))
        return (await cli_json("audit", "--verify", code=code))[0]["proof"]

    assert await proof(lambda r: None, code=0) == "verified"
    for change in [
        lambda r: r["call"]["arguments"].update(cents=9),
        lambda r: r["call"]["approved_by"].append("reviewer-4"),
        lambda r: r["call"]["requests"][0].update(preview="Pay less."),
        lambda r: r["call"]["decisions"][0]["decision"].update(by="reviewer-4"),
        lambda r: r["call"].update(decisions=[]),
        lambda r: r["call"].update(decisions=[], approved_by=[]),
        lambda r: r["call"].update(approved_by=["reviewer-2"]),
        lambda r: r["run"]["context"].update(customer="c-2"),
    ]:
        assert await proof(change) == "altered"
    assert await proof(lambda r: r["call"]["decisions"][0]["decision"].pop("signature")) == "unsigned"
    env.setenv("TOOLBRIDGE_TRUSTED_KEYS", new_pair()[1])
    assert await proof(lambda r: None) == "untrusted"
    env.delenv("TOOLBRIDGE_TRUSTED_KEYS")
    assert "set TOOLBRIDGE_TRUSTED_KEYS" in (await cli("audit", "--verify", code=1)).stderr


async def test_filters_and_a_damaged_record_in_a_month_that_is_not_read(archive, store):
    days = ["2025-12-31", "2026-01-01", "2026-01-31", "2026-02-01"]
    records = [
        record(day, tool=tool, customer=n)
        for n, (day, tool) in enumerate(zip(days, ["pay", "pay", "re-pay", "pay"], strict=True))
    ]
    for each in records:
        await archive.add(each)
    (store / name_of(records[0])).write_text("{")
    (store / "audit/2026/01/01/.DS_Store").touch()

    async def found(*words, code=0):
        return [r["ended_at"][:10] for r in await cli_json("audit", *words, code=code)]

    assert await found("--since", "2026-01-01", "--until", "2026-01-31") == days[1:3]
    assert await found("--since", "2026-01-01", "--tool", "pay") == [days[1], days[3]]
    assert await found("--since", "2026-01-02", "-c", "customer=2") == [days[2]]
    assert await found("--since", "2027-01-01") == []
    assert await found(code=1) == days[1:]
    assert name_of(records[0]) in (await cli("audit", code=1)).stderr


async def test_cells_stay_text_in_a_spreadsheet(archive):
    results = ["=1+1", " @SUM(A1)", "-2", "+3", "\t=4", "\r=5", "\uff1d6", 'a;=7,"b"\n=8', "é \x1b[2J"]
    for number, result in enumerate(results):
        await archive.add(record("2026-01-01", number, result=result))
    rows = csv.DictReader(io.StringIO((await cli("audit", "--csv")).stdout_bytes.decode(), newline=""))
    assert [row["result"] for row in rows] == [
        "'=1+1", "' @SUM(A1)", "'-2", "'+3", "'\t=4", "<U+000D>=5", "'\uff1d6", results[7], "é <U+001B>[2J",
    ]  # fmt: skip


async def test_without_a_store_the_command_says_so(env):
    env.delenv("TOOLBRIDGE_STORE")
    assert "TOOLBRIDGE_STORE is not set" in (await cli("audit", code=1)).stderr


async def written_twice(url):
    archive = Archive(Store(url, None))
    await archive.add(record("2026-01-01", result="first"))
    await archive.add(record("2026-01-01", result="second"))
    await archive.add(record("2026-02-01", result="later"))
    return [r.call.result async for r in archive.read(AuditFilter(until="2026-01-31"))]


async def test_a_record_is_never_replaced(store):
    assert await written_twice(store.as_uri()) == ["first"]


@pytest.mark.slow
async def test_a_record_is_never_replaced_in_s3(env):
    (folder := Path("s3").resolve()).mkdir()
    with s3_server(folder) as variables:
        for name, value in variables.items():
            env.setenv(name, value)
        assert await written_twice(f"s3://{BUCKET}/archive") == ["first"]
