"""Who may decide."""

from datetime import timedelta

import pytest

from tests.support.agents import Till, by_order, scripted
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import Agent, Approval, DecisionRefused
from toolbridge.desk import payments, support_agent
from toolbridge.testing import Harness, ScriptedModel, call
from toolbridge.worker import serve as serving

PAY = call("pay", order="A", cents=500)
FINANCE, LEADS = ["finance"], ["leads"]
SECOND = timedelta(seconds=1)


def by_amount(args, ctx):
    return FINANCE if args.cents > 1000 else ["support", "finance"]


async def refused(deciding):
    with pytest.raises(DecisionRefused) as refusal:
        await deciding
    return str(refusal.value)


@pytest.mark.history
async def test_only_the_group_decides_and_never_the_starter(launch):
    till = Till(approval=Approval(groups=FINANCE, exclude_starter=True))
    run = await launch(scripted([PAY, "Done."], till.tool), by="Starter 1")
    request = await request_of(run)
    assert (request.groups, request.excluded) == (FINANCE, "Starter 1")
    outsider = "It takes someone in finance, and other-2 is not."
    edit = {"order": "A", "cents": 1}
    assert await refused(run.approve(request.id, by="other-2")) == outsider
    assert await refused(run.approve(request.id, by="other-2", groups=["Finance"], args=edit)) == outsider
    assert await refused(run.deny(request.id, by="other-2", groups=LEADS)) == outsider
    assert "started this run" in await refused(run.approve(request.id, by="STARTER1\u200b", groups=FINANCE))
    assert ([r.id for r in (await run.status()).requests], till.paid) == ([request.id], [])

    await run.approve(request.id, by="reviewer-3", groups=["support", "finance"])
    [made] = (await run.result()).calls
    assert (till.paid, made.approved_by) == ([("A", 500)], ["reviewer-3"])
    assert [verdict.status for verdict in made.decisions] == [*["refused"] * 4, "settled"]


@pytest.mark.slow
@pytest.mark.history
async def test_an_edit_is_judged_by_the_rules_for_its_new_values(launch):
    till = Till(approval=Approval(groups=by_amount, quorum=2))
    run = await launch(scripted([PAY, "Done."], till.tool))
    first, large = await request_of(run), {"order": "A", "cents": 9000}
    assert (await run.preview(first.id, args=large)).groups == FINANCE
    assert "new values" in await refused(run.approve(first.id, by="agent-1", groups=["support"], args=large))
    await run.approve(first.id, by="agent-1", groups=["support"])
    await run.approve(first.id, by="finance-2", groups=FINANCE, args=large)

    second = await request_of(run, but=[first])
    assert "in finance" in await refused(run.approve(second.id, by="agent-1", groups=["support"]))
    await run.approve(second.id, by="finance-3", groups=FINANCE)
    assert ((await run.result()).calls[0].approved_by, till.paid) == (
        ["finance-2", "finance-3"],
        [("A", 9000)],
    )


@pytest.mark.slow
@pytest.mark.history
async def test_escalation_adds_groups_and_tells_people_again_on_the_same_request(client, launch):
    told, escalate = [], {2 * SECOND: ["directors"], SECOND: LEADS, timedelta(hours=1): ["board"]}
    till = Till(approval=Approval(groups=FINANCE, escalate=escalate))
    run = await launch(scripted([PAY, "Done."], till.tool, on_request=told.append))
    request = await request_of(run)
    await eventually(lambda: any("directors" in r.groups for r in told))
    assert {(r.id, r.expires_at) for r in told} == {(request.id, request.expires_at)}
    escalated = [event.request.groups for event in await story(run) if event.kind == "escalated"]
    assert escalated[-1] == ["finance", "leads", "directors"]
    await eventually(lambda: sorted(r.groups for r in told) == [FINANCE, *escalated])

    async def listed():
        return [r.groups for r in await client.pending()] == escalated[-1:]

    await eventually(listed)
    assert "is not" in await refused(run.approve(request.id, by="member-1", groups=["board"]))
    await run.approve(request.id, by="lead-2", groups=LEADS)
    assert ((await run.result()).calls[0].requests[0].groups, till.paid) == (escalated[-1], [("A", 500)])


@pytest.mark.slow
@pytest.mark.hasty
async def test_the_rules_and_their_clock_cross_an_edit_and_continue_as_new(launch):
    till = Till(approval=Approval(groups=FINANCE, quorum=2, escalate={SECOND: LEADS}))
    run = await launch(scripted([PAY, "Done."], till.tool))
    first, began_as = (await next_event(run, "escalated")).request, (await run.handle.describe()).run_id
    while (await run.handle.describe()).run_id == began_as:
        await refused(run.approve(first.id, by="other-1"))
    await refused(run.approve(first.id, by="other-1"))
    await run.approve(first.id, by="lead-2", groups=LEADS, args={"order": "A", "cents": 400})
    second = await request_of(run, but=[first])
    assert (second.groups, second.expires_at) == (["finance", "leads"], first.expires_at)
    assert sum(event.kind == "escalated" for event in await story(run)) == 1


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.parametrize("waived", [False, True])
async def test_a_doubt_is_for_the_same_people_and_escalates_too(launch, waived):
    approval = Approval(when=lambda args, ctx: not waived, groups=FINANCE, escalate={3 * SECOND: LEADS})
    run = await launch(scripted([PAY, "Done."], Till(RuntimeError(), approval=approval).tool))
    if not waived:
        await run.approve((await request_of(run)).id, by="finance-1", groups=FINANCE)
    doubt = await request_of(run, "in_doubt")
    assert doubt.groups == FINANCE
    assert "is not" in await refused(run.resolve(doubt.id, by="other-2", happened=False))
    await next_event(run, "escalated", lambda event: event.request.id == doubt.id)
    await run.resolve(doubt.id, by="lead-3", groups=LEADS, happened=True)
    assert (await run.result()).calls[0].outcome == "ok"


@pytest.mark.slow
async def test_a_doubt_that_another_run_left_is_for_the_same_people(client, launch):
    options = {"key": by_order, "remember": timedelta(days=1), "approval": Approval(groups=FINANCE)}
    first = await launch(scripted([PAY, "Done."], Till(RuntimeError(), **options).tool))
    await first.approve((await request_of(first)).id, by="finance-1", groups=FINANCE)
    await request_of(first, "in_doubt")
    await first.handle.terminate()
    assert (await request_of(await client.start("agent", "Again."), "in_doubt")).groups == FINANCE


@pytest.mark.slow
@pytest.mark.history
async def test_a_deploy_that_adds_groups_keeps_only_the_votes_that_meet_them(client):
    async with serving(client, [scripted([PAY, "Done."], Till(approval=Approval(quorum=2)).tool)]):
        run = await client.start("agent", "Pay.")
        first = await request_of(run)
        await run.approve(first.id, by="finance-1", groups=FINANCE)
    till = Till(approval=Approval(quorum=2, groups=FINANCE))
    async with serving(client, [scripted([PAY, "Done."], till.tool)]):
        verdict = await run.approve(first.id, by="other-2")
        second = await request_of(run, but=[first])
        assert (second.groups, second.votes, till.paid) == (FINANCE, ["finance-1"], [])
        assert "needs another approval" in (await run.follow_up(verdict.decision.id)).message
        await run.approve(second.id, by="finance-3", groups=FINANCE)
        assert (await run.result()).calls[0].approved_by == ["finance-1", "finance-3"]


@pytest.mark.parametrize(
    "hook", [lambda args, ctx: 1 / 0, lambda args, ctx: None, lambda args, ctx: "finance"]
)
async def test_a_groups_hook_that_fails_lets_nobody_in(launch, hook):
    till = Till(approval=Approval(groups=hook))
    [made] = (await (await launch(scripted([PAY, "Done."], till.tool))).result()).calls
    assert (made.outcome, made.requests, till.paid) == ("error", [], [])


@pytest.mark.slow
async def test_a_child_keeps_out_its_parents_starter_and_tells_of_escalation(launch):
    till = Till(approval=Approval(exclude_starter=True, escalate={SECOND: LEADS}))
    child = Agent("refunds", ScriptedModel([PAY, "Paid."]), tools=[till.tool])
    run = await launch(scripted([call("refunds", task="Pay."), "Done."], child.as_tool()), by="starter-1")
    request = (await next_event(run, "escalated")).request
    assert "started this run" in await refused(run.approve(request.id, by="starter-1"))
    await run.approve(request.id, by="other-2")
    assert ((await run.result()).text, till.paid) == ("Done.", [("A", 500)])


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"groups": "finance"}, "must be a list"),
        ({"groups": [""]}, "at least 1 character"),
        ({"groups": ["finance,leads"]}, "comma"),
        ({"groups": lambda args: []}, "args, ctx"),
        ({"exclude_starter": "no"}, "True or False"),
        ({"escalate": LEADS}, "maps waits to groups"),
        ({"escalate": {7200: LEADS}}, "timedelta"),
        ({"escalate": {SECOND: "leads"}}, "must be a list"),
        ({"escalate": {timedelta(days=2): LEADS}}, "its timeout"),
    ],
)
def test_a_mistake_is_reported_where_it_is_declared(options, fault):
    with pytest.raises((TypeError, ValueError), match=fault):
        Approval(**options)


async def test_groups_given_as_text_are_not_read_letter_by_letter(client):
    assert "groups" in await refused(client.run("any").approve("any", by="reviewer-1", groups="finance"))


@pytest.mark.usefixtures("signing")
async def test_the_kit_decides_as_people_in_the_group(marked_server):
    till = Till(approval=Approval(groups=FINANCE, quorum=2, exclude_starter=True))
    await Harness(marked_server.address).run(scripted([PAY, "Done."], till.tool), "Pay.", by="reviewer-1")
    assert till.paid == [("A", 500)]


async def test_the_desk_sends_a_large_refund_to_finance(launch):
    run = await launch(support_agent(), "Refund C-7500.", context={"customer": "c-3"})
    request = await request_of(run)
    assert "in finance" in await refused(run.approve(request.id, by="agent-1"))
    for name in ("finance-2", "finance-3"):
        await run.approve(request.id, by=name, groups=FINANCE)
    await run.result()
    assert [str(receipt.amount_usd) for receipt in payments.receipts()] == ["1890.00"]
