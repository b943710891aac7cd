import asyncio
import logging
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from tests.support.agents import Till, by_order, echo, scripted
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import Approval, DecisionRefused, ToolError
from toolbridge.client import decisions
from toolbridge.testing import call
from toolbridge.worker import serve as serving

PAY = call("pay", order="A", cents=500)


def preview(args, ctx):
    if args.cents > 9000:
        raise ToolError("That is more than the order.")
    return f"Pay {args.cents} cents for {args.order}."


async def test_a_call_waits_and_runs_with_the_reviewed_values(client, launch):
    till = Till(approval=Approval(preview=preview))
    run = await launch(scripted([[PAY, call("echo", text="meanwhile")], "Done."], till.tool, echo), "Pay A.")
    (request,) = await eventually(client.pending)
    assert (request.workflow_id, request.kind, request.tool) == (run.id, "approval", "pay")
    assert (request.args, request.preview) == ({"order": "A", "cents": 500}, "Pay 500 cents for A.")
    assert (request.prompt, request.expires_at - request.opened_at) == ("Pay A.", timedelta(hours=24))
    assert (await next_event(run, "call")).call.result == "meanwhile"
    assert not till.runs

    assert (await run.approve(request.id, by="reviewer-1")).status == "settled"
    audit = (await run.result()).calls[0]
    assert till.paid == [("A", 500)]
    assert till.runs[0][2].approved_by == ("reviewer-1",)
    assert (audit.id, audit.asked_by, audit.outcome) == (request.call_id, "scripted:script", "ok")
    assert [(r.preview, r.votes) for r in audit.requests] == [(request.preview, ["reviewer-1"])]
    assert [(v.decision.by, v.decision.action) for v in audit.decisions] == [("reviewer-1", "approve")]

    async def empty():
        return not await client.pending()

    await eventually(empty)


async def test_a_caller_that_is_cancelled_as_its_verdict_arrives_does_not_go_on(launch, monkeypatch):
    run = await launch(scripted([PAY, "Done."], Till(approval=True).tool))
    request, from_worker = await request_of(run), decisions._from_worker

    async def arriving(*args):
        verdict = await from_worker(*args)
        asyncio.get_running_loop().call_soon(caller.cancel)
        return verdict

    async def approve_and_wait():
        await run.approve(request.id, by="reviewer-1")
        await run.result()

    monkeypatch.setattr(decisions, "_from_worker", arriving)
    await asyncio.wait([caller := asyncio.create_task(approve_and_wait())])
    assert caller.cancelled()
    assert (await run.result()).calls[0].result == "paid 500"


@pytest.mark.history
async def test_denied_and_expired_are_different_outcomes_and_are_logged(launch, caplog):
    denied, expiring = (
        Till(approval=True),
        Till(approval=Approval(timeout=timedelta(seconds=0.5)), name="late"),
    )
    turn = [PAY, call("late", order="B", cents=1)]
    run = await launch(scripted([turn, "Sorry."], denied.tool, expiring.tool))
    request = (await next_event(run, "request", lambda e: e.request.tool == "pay")).request
    await run.deny(request.id, by="reviewer-1", reason="Not this customer's order")
    calls = (await run.result()).calls
    assert [(c.outcome, c.result) for c in calls] == [
        ("denied", "Not run: a reviewer denied it: Not this customer's order"),
        ("expired", "Not run: nobody approved it before the request expired."),
    ]
    assert not denied.runs + expiring.runs
    warnings = [r for r in caplog.records if r.levelno == logging.WARNING and r.name == "toolbridge.run"]
    assert sorted(r.toolbridge["call_id"] for r in warnings) == [c.id for c in calls]
    with pytest.raises(DecisionRefused, match=r"Too late\. It expired"):
        await run.approve(calls[1].requests[0].id, by="reviewer-1")


def broken(args, ctx):
    raise RuntimeError


async def waives(args, ctx):
    return False


@pytest.mark.parametrize("when", [lambda a, c: None, lambda a, c: 0, lambda a, c: "", broken])
async def test_only_false_waives_a_review(launch, when):
    till = Till(approval=Approval(when=when))
    await request_of(await launch(scripted([PAY], till.tool)))
    assert not till.runs


@pytest.mark.history
async def test_false_waives_it(launch):
    till = Till(approval=Approval(when=waives))
    result = await (await launch(scripted([PAY, "Done."], till.tool))).result()
    assert (till.paid, result.calls[0].requests) == ([("A", 500)], [])


async def test_nobody_is_asked_about_an_invalid_or_impossible_call(launch):
    reached = []
    till = Till(approval=Approval(when=lambda args, ctx: reached.append(args.cents), preview=preview))
    turn = [call("pay", order="A", cents="many"), call("pay", order="A", cents=9999)]
    result = await (await launch(scripted([turn, "Sorry."], till.tool))).result()
    assert [(c.outcome, c.requests) for c in result.calls] == [("invalid", []), ("error", [])]
    assert (result.calls[1].result, reached, till.runs) == ("That is more than the order.", [9999], [])


@pytest.mark.slow
async def test_a_broken_preview_or_quorum_keeps_the_gate_shut(launch):
    options = {"a": {"preview": broken}, "b": {"preview": lambda a, c: None}, "c": {"quorum": lambda a, c: 0}}
    tills = [Till(approval=Approval(**given), name=name) for name, given in options.items()]
    turn = [call(name, order="A", cents=1) for name in options]
    run = await launch(scripted([turn, "Sorry."], *(till.tool for till in tills)))
    result = await run.result()
    assert [c.result for c in result.calls] == ["Not run: the call could not be prepared for review."] * 3
    history = await run.handle.fetch_history()
    assert max(event.activity_task_started_event_attributes.attempt for event in history.events) == 3
    assert not any(till.runs for till in tills)


async def test_a_quorum_counts_distinct_people(launch):
    till = Till(approval=Approval(quorum=2))
    run = await launch(scripted([PAY, "Done."], till.tool))
    request = await request_of(run)
    assert (await run.approve(request.id, by="reviewer-1")).status == "counted"
    for alias in ("reviewer-1", " Reviewer-1 ", "reviewer\u200b-1"):
        with pytest.raises(DecisionRefused, match="takes someone else"):
            await run.approve(request.id, by=alias)
    assert ((await run.status()).requests[0].votes, till.runs) == (["reviewer-1"], [])
    await run.approve(request.id, by="reviewer-2")
    assert (await run.result()).calls[0].approved_by == ["reviewer-1", "reviewer-2"]


async def test_one_denial_settles_a_quorum(launch):
    till = Till(approval=Approval(quorum=2))
    run = await launch(scripted([PAY, "Sorry."], till.tool))
    request = await request_of(run)
    await run.approve(request.id, by="reviewer-1")
    await run.deny(request.id, by="reviewer-2")
    assert ((await run.result()).calls[0].outcome, till.runs) == ("denied", [])


async def test_of_racing_decisions_one_stands_and_the_rest_learn_whose(launch):
    till = Till(approval=True)
    run = await launch(scripted([PAY, "Done."], till.tool))
    id = (await request_of(run)).id
    racing = [(run.approve if n % 2 else run.deny)(id, by=f"reviewer-{n}") for n in range(6)]
    answers = await asyncio.gather(*racing, return_exceptions=True)
    (won,) = [answer for answer in answers if not isinstance(answer, DecisionRefused)]
    assert all(won.decision.by in str(answer) for answer in answers if answer is not won)
    await run.result()
    assert len(till.runs) == (won.decision.action == "approve")


@pytest.mark.history
async def test_an_edit_is_checked_previewed_and_voted_on_afresh(launch):
    till = Till(approval=Approval(preview=preview, quorum=2))
    run = await launch(scripted([PAY, "Done."], till.tool))
    first = await request_of(run)
    await run.approve(first.id, by="reviewer-1")
    for args, fault in [
        ({"cents": 1}, "'order' is a required"),
        ({"order": "A", "cents": 9999}, "more than"),
    ]:
        with pytest.raises(DecisionRefused, match=fault):
            await run.approve(first.id, by="reviewer-2", args=args)
    assert (
        await run.approve(first.id, by="reviewer-2", args={"order": "A", "cents": 200})
    ).status == "counted"

    (second,) = (await run.status()).requests
    assert (second.preview, second.votes) == ("Pay 200 cents for A.", ["reviewer-2"])
    assert second.expires_at == first.expires_at
    with pytest.raises(DecisionRefused, match="reviewer-2 edited the arguments"):
        await run.approve(first.id, by="reviewer-3")
    await run.approve(second.id, by="reviewer-1")
    audit = (await run.result()).calls[0]
    assert till.paid == [("A", 200)]
    assert audit.result == 'A reviewer changed the arguments to {"order":"A","cents":200}.\npaid 200'
    assert [request.args["cents"] for request in audit.requests] == [500, 200]


@pytest.mark.slow
async def test_an_edit_that_raises_the_stakes_raises_the_quorum_and_is_never_waived(launch):
    gate = Approval(when=lambda args, ctx: args.cents == 500, quorum=lambda args, ctx: 1 + (args.cents > 500))
    till = Till(approval=gate)
    run = await launch(scripted([PAY, "Done."], till.tool))
    verdict = await run.approve(
        (await request_of(run)).id, by="reviewer-1", args={"order": "A", "cents": 501}
    )
    assert (verdict.message, till.runs) == ("Vote 1 of 2.", [])


@pytest.mark.slow
@pytest.mark.history
async def test_an_edit_claims_its_key_again(launch):
    till = Till(approval=True, key=by_order, effect="idempotent")
    turn = [PAY, call("pay", order="B", cents=500)]
    run = await launch(scripted([turn, "Done."], till.tool))
    a, b = [
        (await next_event(run, "request", lambda e, o=o: e.request.args["order"] == o)).request for o in "AB"
    ]
    with pytest.raises(DecisionRefused, match="already called for the same thing"):
        await run.approve(b.id, by="reviewer-1", args={"order": "A", "cents": 1})
    await run.approve(b.id, by="reviewer-1", args={"order": "A", "cents": 500})
    await run.approve(a.id, by="reviewer-1")
    first, second = (await run.result()).calls
    assert (till.paid, second.outcome, second.shared_from) == ([("A", 500)], "ok", first.id)


@pytest.mark.history
async def test_bad_signals_change_nothing_and_are_recorded(launch):
    till = Till(approval=True)
    run = await launch(scripted([PAY, "Done."], till.tool))
    request = await request_of(run)
    good = {"request_id": request.id, "action": "approve", "by": "reviewer-1"}
    changes = [
        {"by": " "},
        {"action": "yes"},
        {"arg": {"cents": 1}},
        {"request_id": request.call_id},
        {"action": "resolve", "happened": True},
        {"sent_at": "2026-01-01T00:00:00"},
        {"sent_at": "2999-01-01T00:00:00Z"},
        {"args": {"order": "A", "cents": float("nan")}},
    ]
    unreadable = [
        RawValue(Payload(metadata={"encoding": b"json/plain"}, data=d)) for d in (b"{", b"[" * 9999)
    ]
    bad = [[], [None], ["approve"], [good, good], *([r] for r in unreadable), *([good | c] for c in changes)]
    for args in bad:
        await run.handle.signal("decide", args=args)
    await run.handle.signal("approve", good)
    await next_event(run, "notice")
    assert [e.verdict.status for e in await story(run) if e.verdict] == ["refused"] * len(bad)
    assert not till.runs

    await run.handle.signal("decide", good)  # as from the Temporal UI
    assert (await run.result()).calls[0].approved_by == ["reviewer-1"]


@pytest.mark.slow
async def test_a_decision_is_kept_while_no_worker_runs(client):
    till = Till(approval=True)
    agent = scripted([PAY, "Done."], till.tool)
    async with serving(client, [agent]):
        run = await client.start("agent", "Pay.")
        await request_of(run)
    (request,) = await eventually(client.pending)
    verdict = await run.approve(request.id, by="reviewer-1")
    assert (verdict.status, verdict.message[:27]) == ("unconfirmed", "Recorded, not yet confirmed")
    async with serving(client, [agent]):
        await run.result()
    assert till.paid == [("A", 500)]


@pytest.mark.parametrize(("in_time", "outcome"), [(True, "ok"), (False, "expired")])
@pytest.mark.history
@pytest.mark.slow
async def test_after_an_outage_what_counts_is_when_a_decision_was_sent(client, in_time, outcome):
    till = Till(approval=Approval(timeout=timedelta(seconds=4)))
    agent = scripted([PAY, "Done."], till.tool)
    async with serving(client, [agent]):
        run = await client.start("agent", "Pay.")
        request = await request_of(run)

    def expired():
        return datetime.now(UTC) > request.expires_at

    if not in_time:
        await eventually(expired)
    assert (await run.approve(request.id, by="reviewer-1")).status == "unconfirmed"
    await eventually(expired)
    async with serving(client, [agent]):
        assert (await run.result()).calls[0].outcome == outcome
    assert len(till.runs) == in_time


async def test_the_tool_itself_refuses_a_call_that_was_planned_before_it_had_a_gate(client, serve):
    before, after = Till(queue="payments"), Till(queue="payments", approval=True)
    await serve(scripted([PAY, "Sorry."], before.tool), queues=[client.settings.task_queue])
    await serve(scripted([], after.tool), queues=[f"{client.settings.queue_prefix}payments"])
    result = await (await client.start("agent", "Pay.")).result()
    assert "needs an approval and has none" in result.calls[0].result
    assert not after.runs


@pytest.mark.history
async def test_on_request_is_told_and_can_neither_block_nor_decide(launch):
    told = []

    async def on_request(request):
        told.append(request)
        if len(told) == 1:
            raise ConnectionError
        await asyncio.Event().wait()

    till = Till(approval=True)
    run = await launch(scripted([PAY, "Done."], till.tool, on_request=on_request))
    await eventually(lambda: len(told) == 2)
    assert (told[0].workflow_id, till.runs) == (run.id, [])
    await run.approve(told[0].id, by="reviewer-1")
    assert (await run.result()).stopped == "done"


async def test_the_inbox_spans_runs_by_expiry_and_reads_large_requests_whole(client, serve):
    tills = [Till(approval=Approval(timeout=timedelta(hours=h)), name=f"pay{h}") for h in (1, 2, 3)]
    agent = scripted(
        lambda messages: call(
            messages[0].text, order="A" * (50_000 if "2" in messages[0].text else 1), cents=1
        ),
        *(till.tool for till in tills),
    )
    await serve(agent)
    for name in ("pay3", "pay1", "pay2"):
        await client.start("agent", name)

    async def all_three():
        return len(requests := await client.pending()) == 3 and requests

    requests = await eventually(all_three)
    assert [(r.tool, len(r.args["order"])) for r in requests] == [("pay1", 1), ("pay2", 50_000), ("pay3", 1)]
    assert await client.pending(limit=1, offset=1) == requests[1:2]
