import asyncio
import base64
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
from google.protobuf import json_format
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.query.v1 import WorkflowQuery
from temporalio.api.workflowservice.v1 import ListWorkflowExecutionsRequest, QueryWorkflowRequest
from temporalio.common import RawValue

from tests.support.agents import Till, echo, scripted, unique
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import RunFailed, ToolbridgeError, connect
from toolbridge.errors import Incomplete, MissingKey
from toolbridge.records import names
from toolbridge.records.decisions import Decision
from toolbridge.records.runs import Start
from toolbridge.settings import load_settings
from toolbridge.temporal.encryption import Codec
from toolbridge.testing import call
from toolbridge.worker import serve

SECRET = "customer-secret"
KEY = "k1:" + base64.b64encode(bytes(range(32))).decode()
NEWER = "k2:" + base64.b64encode(b"\xfb" * 32).decode()
IMPOSTOR = NEWER.replace("k2:", "k1:")
PAY = call("pay", order=SECRET, cents=5)

pytestmark = [
    pytest.mark.own_server,
    # The SDK drops the coroutine of a run whose input it cannot decrypt, and any later test may collect it.
    pytest.mark.filterwarnings("ignore:coroutine .*run_workflow.* was never awaited"),
]
lacking = pytest.mark.parametrize("wrong", ["", IMPOSTOR], ids=["no key", "another key"])


@pytest.fixture
def keyed(client, env):
    """`await keyed(KEY)` connects with these keys."""

    async def with_keys(*keys):
        env.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", ",".join(keys))
        return await connect()

    return with_keys


async def stored(client, run):
    """Every byte that Temporal gives out about a run, over all of its executions."""
    temporal = client.temporal
    listing = ListWorkflowExecutionsRequest(namespace="default", query=f"WorkflowId = '{run.id}'")
    metadata = QueryWorkflowRequest(
        namespace="default",
        execution=WorkflowExecution(workflow_id=run.id),
        query=WorkflowQuery(query_type="__temporal_workflow_metadata"),
    )

    async def listed():
        return (await temporal.workflow_service.list_workflow_executions(listing)).executions

    messages = [await temporal.workflow_service.query_workflow(metadata)]
    for info in await eventually(listed):
        handle = temporal.get_workflow_handle(run.id, run_id=info.execution.run_id)
        messages += [info, (await handle.describe()).raw_description, *(await handle.fetch_history()).events]
    return b"".join(message.SerializeToString() for message in messages)


async def start_hastily(client):
    """Temporal offers a task that failed twice again only when it times out, which by default takes 10 s."""
    handle = await client.temporal.start_workflow(
        names.WORKFLOW,
        Start(agent="agent", prompt=SECRET),
        id=unique(),
        task_queue=client.settings.task_queue,
        task_timeout=timedelta(seconds=1),
    )
    return client.run(handle.id)


async def task_failure(client, run):
    async def failure():
        history = await client.temporal.get_workflow_handle(run.id).fetch_history()
        failed = [event.workflow_task_failed_event_attributes.failure for event in history.events]
        return "".join(map(str, failed))

    return await eventually(failure)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [KEY, ""], ids=["encrypted", "in the clear"])
async def test_temporal_holds_a_customers_text_only_without_a_key(keyed, keys):
    client = await keyed(keys)
    till = Till(RuntimeError(f"{SECRET}-fault"), approval=True)
    pay = call("pay", order=f"{SECRET}-order", cents=5)
    async with serve(client, [scripted([pay], till.tool)]):
        run = await client.start("agent", f"{SECRET}-prompt", context={"who": f"{SECRET}-context"})
        approval = await request_of(run)
        assert [request.id for request in await eventually(client.pending)] == [approval.id]
        seen = await stored(client, run)
        await run.approve(approval.id, by=f"{SECRET}-reviewer")
        doubt = await request_of(run, "in_doubt")
        await run.resolve(doubt.id, by="reviewer-1", happened=True, result=f"{SECRET}-result")
        with pytest.raises(RunFailed, match="The script has no line") as failed:
            await run.result()
        seen += await stored(client, run)

    assert failed.value.record.calls[0].result == f"{SECRET}-result"
    assert f"{SECRET}-fault" in doubt.doubt
    texts = [f"{SECRET}-{part}" for part in ("prompt", "context", "order", "reviewer", "fault", "result")]
    texts += ["The script has no line", "activities/tools/attempt.py", "Waiting for approval"]
    assert [text for text in texts if text.encode() in seen] == ([] if keys else texts)
    assert (client.temporal.data_converter.payload_codec is None) == (not keys)


@pytest.mark.slow
@pytest.mark.hasty
async def test_memos_and_state_cross_continue_as_new_encrypted_once(keyed):
    client = await keyed(KEY)
    async with serve(client, [scripted([call("echo", text=SECRET)] * 6 + ["Done."], echo)]):
        run = await client.start("agent", SECRET)
        assert len((await run.result()).calls) == 6
        assert SECRET.encode() not in await stored(client, run)

    history = await client.temporal.get_workflow_handle(run.id).fetch_history()
    started = history.events[0].workflow_execution_started_event_attributes
    assert started.continued_execution_run_id
    [title] = await client.temporal.data_converter.payload_codec.decode([started.memo.fields["title"]])
    assert SECRET.encode() in title.data


@pytest.mark.slow
async def test_a_run_goes_on_through_turning_encryption_on_and_a_rotation(keyed):
    till = Till(approval=True)
    agent = scripted([PAY, call("pay", order="B", cents=6), "Done."], till.tool)
    async with serve(plain := await keyed(), [agent]):
        id = (await plain.start("agent", "Go.")).id
        first = await request_of(plain.run(id))
    async with serve(client := await keyed(KEY), [agent]):
        await client.run(id).approve(first.id, by="reviewer-1")
        second = await request_of(client.run(id), but=[first])
    async with serve(rotated := await keyed(NEWER, KEY), [agent]):
        await rotated.run(id).approve(second.id, by="reviewer-1")
        assert (await rotated.run(id).result()).text == "Done."

    assert till.paid == [(SECRET, 5), ("B", 6)]
    assert (await story(rotated.run(id)))[0].text == "Go."
    with pytest.raises(MissingKey, match="'k2'"):
        await client.run(id).result()
    with pytest.raises(MissingKey, match="'k1'"):
        await story((await keyed(NEWER)).run(id))


@lacking
async def test_a_start_waits_for_a_worker_that_has_its_key(keyed, wrong):
    client, agent = await keyed(KEY), scripted(["Done."])
    run = await start_hastily(client)
    async with serve(await keyed(wrong), [agent]):
        assert "TOOLBRIDGE_ENCRYPTION_KEYS" in await task_failure(client, run)
    async with serve(client, [agent]):
        assert (await run.result()).text == "Done."


@lacking
async def test_a_decision_waits_for_a_worker_that_has_its_key(keyed, wrong):
    till, other = Till(approval=True), await keyed(wrong)
    agent, client = scripted([PAY, "Done."], till.tool), await keyed(KEY)
    async with serve(other, [agent]):
        run = await start_hastily(other)
        decision = Decision(request_id=(await request_of(run)).id, action="approve", by="reviewer-1")
        await client.temporal.get_workflow_handle(run.id).signal("decide", decision)
        assert "TOOLBRIDGE_ENCRYPTION_KEYS" in await task_failure(client, run)
    both = await keyed(KEY, *([wrong.replace("k1:", "k0:")] if wrong else []))
    async with serve(both, [agent]):
        assert (await both.run(run.id).result()).calls[0].approved_by == ["reviewer-1"]
    assert till.paid == [(SECRET, 5)]


@pytest.mark.slow
@lacking
async def test_a_payments_worker_without_the_key_uses_up_no_approval_or_attempt(keyed, wrong):
    client, till = await keyed(KEY), Till(approval=True, queue="payments", attempts=1)
    agent, queue = scripted([PAY, "Done."], till.tool), client.settings.task_queue
    async with serve(client, [agent], [queue]):
        run = await client.start("agent", "Go.")
        await run.approve((await request_of(run)).id, by="reviewer-1")
        async with serve(await keyed(wrong), [agent], [f"{queue}-payments"]):
            assert "TOOLBRIDGE_ENCRYPTION_KEYS" in (await next_event(run, "notice")).text
        assert till.paid == []
        async with serve(client, [agent], [f"{queue}-payments"]):
            [paid] = (await run.result()).calls
    assert (paid.outcome, len(paid.requests), len(paid.attempts), len(till.paid)) == ("ok", 1, 1, 1)


@lacking
async def test_a_client_without_the_key_is_told_so_and_decides_nothing(keyed, wrong):
    client, other, till = await keyed(KEY), await keyed(wrong), Till(approval=True)
    async with serve(client, [scripted([PAY, "Done."], till.tool)]):
        run = await client.start("agent", SECRET)
        [request] = await eventually(client.pending)
        blind = other.run(run.id)
        asked = [other.pending(), blind.status(), story(blind), blind.approve(request.id, by="reviewer-1")]
        errors = await asyncio.gather(*asked, return_exceptions=True)
        assert [type(error) for error in errors] == [Incomplete, *[MissingKey] * 3]
        await run.deny(request.id, by="reviewer-2")
        with pytest.raises(MissingKey, match=r"'k1'.*TOOLBRIDGE_ENCRYPTION_KEYS"):
            await blind.result()
    assert till.paid == []


async def test_a_damaged_decision_is_refused_and_holds_nothing_up(keyed):
    client, till = await keyed(KEY), Till(approval=True)
    async with serve(client, [scripted([PAY, "Done."], till.tool)]):
        run = await client.start("agent", "Go.")
        request = await request_of(run)
        decision = Decision(request_id=request.id, action="approve", by="reviewer-1")
        [payload] = await client.temporal.data_converter.encode([decision])
        payload.data = payload.data[:-1]
        await client.temporal.get_workflow_handle(run.id).signal("decide", RawValue(payload))
        assert (await next_event(run, "decision")).verdict.status == "refused"
        await run.deny(request.id, by="reviewer-2")
        assert (await run.result()).calls[0].outcome == "denied"


async def test_the_stored_format_still_opens(monkeypatch):
    monkeypatch.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", f"{NEWER}, {KEY}")
    codec = Codec(load_settings().encryption_keys)
    saved = json_format.Parse(Path(__file__).with_name("encrypted_payload.json").read_text(), Payload())
    [opened] = await codec.decode([saved])
    assert opened == Payload(metadata={"encoding": b"json/plain"}, data=b'"Refund A-2088"')
    once, twice = await codec.encode([opened, opened])
    assert once.metadata["encryption-key-id"] == b"k2"
    assert once.data != twice.data


@pytest.mark.parametrize(
    "written", [KEY[3:], f"{KEY[3:]}:k1", KEY[:-9], f"{KEY},{IMPOSTOR}", f"{KEY},", f"{KEY};{NEWER}"]
)
def test_a_mistyped_key_is_refused_without_being_shown(monkeypatch, written):
    monkeypatch.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", written)
    with pytest.raises(ToolbridgeError, match=r"TOOLBRIDGE_ENCRYPTION_KEYS: entry \d") as refused:
        load_settings()
    assert KEY[3:13] not in "".join(traceback.format_exception(refused.value))


def test_settings_do_not_print_a_key(monkeypatch):
    monkeypatch.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", "k1:" + base64.b64encode(b"sesame.." * 4).decode())
    settings = load_settings()
    assert "sesame" not in repr(settings) + settings.model_dump_json()
