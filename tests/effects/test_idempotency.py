"""`key`: once across runs."""

import asyncio
import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, by_order, scripted
from tests.support.resetting import reset, reset_to
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import NOT_HAPPENED, DecisionRefused, ToolbridgeError, ToolError
from toolbridge.activities.tools.idempotency import KeyLockClient
from toolbridge.records import names
from toolbridge.records.keys import key_digest
from toolbridge.testing import Harness, call

SECOND = timedelta(seconds=1)


@pytest.fixture
async def desk(client, serve):
    """`await desk(...)` serves a till with a key. `await till.ticket(...)` then opens a run."""

    async def ticket(order="A", cents=500, customer="c-1"):
        return await client.start(
            "agent", json.dumps({"order": order, "cents": cents}), context={"customer": customer}
        )

    async def opened(*behaviours, **options):
        till = Till(*behaviours, **{"key": by_order} | options)
        await serve(
            scripted(lambda m: call("pay", **json.loads(m[0].text)) if len(m) == 1 else "Done.", till.tool)
        )
        till.ticket = ticket
        return till

    return opened


async def only_call(run):
    (made,) = (await run.result()).calls
    return made


async def approved(run):
    await run.approve((await request_of(run)).id, by="reviewer-1")
    return run


def holder_of(client, order="A"):
    id = KeyLockClient(client.temporal, client.settings, "pay", key_digest("pay", order)).id
    return client.temporal.get_workflow_handle(id)


async def hang():
    await asyncio.Event().wait()


async def test_a_later_run_is_not_reviewed_and_reads_the_result_only_if_it_is_the_same(desk):
    till = await desk(approval=True)
    await only_call(await approved(await till.ticket()))
    same, other_sum, other_customer = [
        await only_call(await till.ticket(**fields)) for fields in ({}, {"cents": 1}, {"customer": "c-2"})
    ]
    assert (same.outcome, same.result.endswith("That call gave: paid 500"), same.requests) == ("ok", True, [])
    for made in (other_sum, other_customer):
        assert (made.outcome, made.requests, "paid" in made.result) == ("error", [], False)
        assert "already done" in made.result
    await only_call(await approved(await till.ticket("B")))
    assert till.paid == [("A", 500), ("B", 500)]


@pytest.mark.slow
async def test_of_many_runs_at_once_one_pays(desk):
    till = await desk()
    calls = await asyncio.gather(*map(only_call, await asyncio.gather(*(till.ticket() for _ in range(8)))))
    assert (len(till.runs), sum(len(made.attempts) for made in calls)) == (1, 1)


@pytest.mark.slow
@pytest.mark.history
async def test_an_open_request_holds_the_key_and_its_denial_frees_it(desk):
    till = await desk(approval=True)
    first = await till.ticket()
    request = await request_of(first)
    second = await till.ticket()
    assert "still open" in (await only_call(second)).result
    assert first.id in "".join(event.text for event in await story(second) if event.kind == "notice")
    await first.deny(request.id, by="reviewer-1")
    await first.result()
    third = await till.ticket()
    await third.deny((await request_of(third)).id, by="reviewer-1")
    await third.result()


async def test_a_definite_failure_frees_the_key_and_a_doubt_does_not(desk):
    till = await desk(ToolError("Declined."), OSError())
    assert (await only_call(await till.ticket())).outcome == "error"
    doubtful = await till.ticket()
    doubt = await request_of(doubtful, "in_doubt")
    assert "still open" in (await only_call(await till.ticket())).result
    await doubtful.resolve(doubt.id, by="reviewer-1", happened=True, result="R-1")
    await doubtful.result()
    assert ((await only_call(await till.ticket())).result[-3:], len(till.runs)) == ("R-1", 2)


@pytest.mark.slow
async def test_a_run_that_is_reset_away_from_its_call_before_any_attempt_frees_the_key(client, serve):
    till = Till(approval=True, key=by_order)
    lines = iter(
        [
            call("pay", order="A", cents=500),
            "On second thought, no.",
            call("pay", order="A", cents=1),
            "Done.",
        ]
    )
    await serve(scripted(lambda _: next(lines), till.tool))
    chat = client.chat("agent")
    await chat.submit("Pay.")
    await request_of(chat)
    await reset_to(chat, names.MODEL)
    await next_event(chat, "answer")  # the chat is open still, and its call is gone
    assert (await only_call(await approved(await client.start("agent", "Pay.")))).outcome == "ok"


@pytest.mark.slow
async def test_a_run_that_is_terminated_before_any_attempt_frees_the_key(desk):
    till = await desk(approval=True)
    first = await till.ticket()
    await request_of(first)
    await first.handle.terminate()
    assert (await only_call(await approved(await till.ticket()))).outcome == "ok"
    assert len(till.runs) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("customer", "outcome"), [("c-1", "ok"), ("c-2", "error")])
async def test_after_a_run_is_terminated_in_an_attempt_the_next_is_in_doubt(desk, customer, outcome):
    till = await desk(hang, timeout=3 * SECOND)
    first = await till.ticket()
    await eventually(lambda: till.runs)
    await first.handle.terminate()
    second = await till.ticket(customer=customer)
    doubt = await request_of(second, "in_doubt")
    assert first.id in doubt.doubt
    await second.resolve(doubt.id, by="reviewer-1", happened=True, result="R-1")
    made = await only_call(second)
    assert (made.outcome, "R-1" in made.result) == (outcome, outcome == "ok")
    assert ((await only_call(await till.ticket())).result[-3:], len(till.runs)) == ("R-1", 1)


@pytest.mark.slow
async def test_an_inherited_doubt_that_comes_to_nothing_is_followed_by_an_ordinary_review(desk):
    options = {"reconcile": lambda args, ctx: NOT_HAPPENED, "settle": timedelta(0), "timeout": SECOND}
    started = asyncio.Event()

    async def hang_once_started():
        started.set()
        await hang()

    till = await desk(hang_once_started, approval=True, **options)
    first = await till.ticket()
    approving = asyncio.create_task(first.approve((await request_of(first)).id, by="reviewer-1"))
    await started.wait()
    await first.handle.terminate()
    await approving
    made = await only_call(await approved(await till.ticket()))
    assert (made.outcome, [finding.status for finding in made.findings]) == ("ok", ["not_happened"] * 2)


@pytest.mark.parametrize("point", [names.MODEL, names.REVIEW])
async def test_a_run_that_is_reset_after_paying_learns_it_from_the_key(desk, point):
    till = await desk(approval=True)
    run = await approved(await till.ticket())
    await run.result()
    await reset_to(run, point, replay_signals=False)
    assert ((await only_call(run)).result[-8:], len(till.runs)) == ("paid 500", 1)


@pytest.mark.parametrize("fate", ["terminated", "cancelled", "reset"])
async def test_what_befalls_the_holder_itself_loses_nothing(desk, client, fate):
    till = await desk()
    await only_call(await till.ticket())
    holder = holder_of(client)
    if fate == "reset":
        events = (await holder.fetch_history()).events
        first_task = next(
            e.event_id for e in events if e.HasField("workflow_task_completed_event_attributes")
        )
        await reset(client.run(holder.id), first_task)
    else:
        await (holder.terminate() if fate == "terminated" else holder.cancel())
    assert ((await only_call(await till.ticket())).result[-8:], len(till.runs)) == ("paid 500", 1)


async def test_an_edit_claims_again(desk, client):
    till = await desk(approval=True)
    await only_call(await approved(await till.ticket("B")))
    run = await till.ticket("A")
    request = await request_of(run)
    with pytest.raises(DecisionRefused, match="already done"):
        await run.approve(request.id, by="reviewer-1", args={"order": "B", "cents": 1})
    assert (await client.key("pay", "A")).state == "claimed"
    await run.approve(request.id, by="reviewer-1", args={"order": "C", "cents": 1})
    await run.result()
    assert [(await client.key("pay", order)).state for order in "ABC"] == ["free", "done", "done"]
    assert till.paid == [("B", 500), ("C", 1)]


@pytest.mark.slow
async def test_a_key_is_forgotten_in_time_but_not_under_an_open_request(desk, client):
    till = await desk(approval=True, remember=SECOND)
    first = await till.ticket()
    request = await request_of(first)
    await eventually(lambda: datetime.now(UTC) > request.opened_at + 2 * SECOND)
    assert "still open" in (await only_call(await till.ticket())).result
    await only_call(await approved(first))
    await holder_of(client).result()
    await only_call(await approved(await till.ticket()))
    assert len(till.runs) == 2


async def test_an_operator_sees_what_holds_a_key_and_makes_it_forget(desk, client):
    till = await desk(approval=True)
    first = await till.ticket()
    await request_of(first)
    with pytest.raises(ToolbridgeError, match="is using this key"):
        await client.forget("pay", "A", by="operator", reason="Too early.")
    await only_call(await approved(first))
    held = await client.key("pay", "A")
    assert (held.state, held.attempt.workflow_id, (held.until - datetime.now(UTC)).days) == (
        "done",
        first.id,
        89,
    )
    with pytest.raises(ToolbridgeError, match="reason"):
        await client.forget("pay", "A", by="operator", reason=" ")
    with pytest.raises(ToolbridgeError, match="Nothing holds"):
        await client.forget("pay", "a", by="operator", reason="Misspelt.")

    held = await client.forget("pay", "A", by="operator", reason="The bank returned it.")
    assert (held.state, held.forgotten.by) == ("free", "operator")
    second = await approved(await till.ticket())
    assert (
        await next_event(second, "notice")
    ).text == "operator had this key forgotten: The bank returned it."
    assert ((await only_call(second)).result, len(till.runs)) == ("paid 500", 2)


@pytest.mark.own_server
async def test_holders_stay_out_of_the_lists(desk, client):
    till = await desk()
    run = await till.ticket()
    await run.result()

    async def listed():
        return [
            held async for held in client.temporal.list_workflows(f"WorkflowType = '{names.KEY_WORKFLOW}'")
        ]

    await eventually(listed)
    assert ([summary.id for summary in await client.runs()], await client.pending()) == ([run.id], [])


async def test_a_tool_without_a_key_schedules_nothing_more_and_writes_no_marker(desk):
    till = await desk(approval=True, key=None)
    run = await approved(await till.ticket())
    await run.result()
    events = (await run.handle.fetch_history()).events
    scheduled = [
        name for e in events if (name := e.activity_task_scheduled_event_attributes.activity_type.name)
    ]
    assert scheduled == [names.MODEL, names.REVIEW, "pay", names.MODEL]
    assert {e.marker_recorded_event_attributes.marker_name for e in events} == {"", "core_local_activity"}


@pytest.mark.slow
async def test_each_run_of_the_kit_has_keys_of_its_own(env, client):
    till = Till(key=by_order)
    harness = Harness(os.environ["TEMPORAL_ADDRESS"])
    for _ in range(2):
        await harness.run(scripted([call("pay", order="A", cents=1), "Done."], till.tool), "Pay.")
    assert len(till.runs) == 2


@pytest.mark.parametrize(
    ("options", "fault"),
    [({"remember": SECOND}, "needs a key"), ({"key": by_order, "remember": 90}, "timedelta")],
)
def test_a_mistake_in_remember_is_found_at_import(options, fault):
    with pytest.raises((TypeError, ValueError), match=fault):
        Till(**options)


async def test_the_command_line_shows_and_forgets_a_key(desk):
    till = await desk()
    await only_call(run := await till.ticket())
    assert f"Run {run.id}" in (await cli("keys", "show", "pay", "A")).stdout
    await cli("keys", "forget", "pay", "A", "--reason", "It bounced", "--by", "lead-2")
    assert (await cli_json("keys", "show", "pay", "A"))["state"] == "free"
    await only_call(await till.ticket())
    assert till.paid == [("A", 500)] * 2


async def test_an_approved_call_costs_its_keys_lock_two_updates_and_one_timer(desk, client):
    till = await desk(approval=True)
    await (await approved(await till.ticket())).result()
    lock = KeyLockClient(client.temporal, client.settings, "pay", (await client.key("pay", "A")).key)
    history = await client.temporal.get_workflow_handle(lock.id).fetch_history()
    kinds = [event.WhichOneof("attributes") for event in history.events]
    assert kinds.count("workflow_execution_update_accepted_event_attributes") == 2
    assert kinds.count("timer_started_event_attributes") == 1
