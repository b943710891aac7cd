from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.support.waiting import next_event, request_of
from toolbridge import NOT_HAPPENED, ToolContext, ToolError
from toolbridge.desk import payments, support_agent, triage_agent
from toolbridge.desk.database import transaction
from toolbridge.desk.tools import (
    Refund,
    find_confirmation,
    issue_refund,
    lookup_order,
    open_ticket,
    refund_quote,
    send_confirmation,
)
from toolbridge.testing import ScriptedModel, call

C1 = {"customer": "c-1"}


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("DESK_DATABASE", str(tmp_path / "desk.sqlite"))


def ctx(customer="c-1", key="k"):
    return ToolContext(idempotency_key=key, context={"customer": customer})


def rows(table):
    with transaction() as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def paid():
    return [(receipt.order_id, str(receipt.amount_usd)) for receipt in payments.receipts()]


@pytest.mark.parametrize(
    ("customer", "order", "facts"),
    [
        ("c-1", "A-1042", ("shipped", "129.90", 3)),
        ("c-1", "A-2088", ("delivered", "54.00", 1)),
        ("c-2", "B-3001", ("delivered", "310.50", 2)),
    ],
)
def test_orders(customer, order, facts):
    found = lookup_order(order, ctx(customer))
    assert (found.status, str(found.total_usd), found.items) == facts


@pytest.mark.parametrize(
    ("reason", "usd"), [("damaged", "310.50"), ("wrong_item", "310.50"), ("late", "62.10")]
)
def test_quotes(reason, usd):
    assert refund_quote(Refund(order_id="B-3001", reason=reason), ctx("c-2"))["amount_usd"] == Decimal(usd)


@pytest.mark.parametrize("tool", [refund_quote, issue_refund])
def test_only_a_delivered_order_is_refunded(tool):
    with pytest.raises(ToolError, match="A-1042 is shipped"):
        tool(Refund(order_id="A-1042", reason="late"), ctx())


@pytest.mark.parametrize("customer", ["c-1", "", None, ["c-2"]])
def test_every_tool_checks_who_owns_the_order(customer):
    refund = Refund(order_id="B-3001", reason="damaged")
    attempts = {
        lookup_order: "B-3001",
        send_confirmation: "B-3001",
        refund_quote: refund,
        issue_refund: refund,
    }
    for tool, argument in attempts.items():
        with pytest.raises(ToolError, match=r"has no order B-3001|No customer is signed in"):
            tool(argument, ctx(customer))
    assert paid() == []


def test_the_payment_store_behaves_as_a_payment_api():
    first = payments.refund("A-2088", 1080, key="one")
    assert payments.refund("A-2088", 1080, key="one") == first
    with pytest.raises(payments.PaymentRefused, match="already used"):
        payments.refund("A-2088", 1081, key="one")
    with pytest.raises(payments.PaymentRefused, match="left to refund"):
        payments.refund("A-2088", 4321, key="two")
    payments.refund("A-2088", 4320, key="two")
    assert paid() == [("A-2088", "10.80"), ("A-2088", "43.20")]


def test_racing_payments_never_pass_the_total():
    with ThreadPoolExecutor(8) as threads:
        attempts = [threads.submit(payments.refund, "A-2088", 5400, key=str(n)) for n in range(8)]
    assert sum(isinstance(a.exception(), payments.PaymentRefused) for a in attempts) == 7
    assert paid() == [("A-2088", "54.00")]


def test_a_ticket_is_opened_once_for_each_key():
    opened = [open_ticket("Broken.", ctx(key=key))["ticket_id"] for key in "aab"]
    assert (opened[0] == opened[1] != opened[2], rows("tickets")) == (True, 2)


def test_a_confirmation_needs_a_refund_and_can_be_found_afterwards():
    with pytest.raises(ToolError, match="nothing to confirm"):
        send_confirmation("A-2088", ctx())
    payments.refund("A-2088", 5400, key="paid")
    assert find_confirmation(None, ctx()) is NOT_HAPPENED
    assert send_confirmation("A-2088", ctx()) == find_confirmation(None, ctx())


async def test_the_model_can_name_no_amount_and_no_malformed_value(launch):
    wrong = [
        call("issue_refund", order_id="A-2088", reason="damaged", amount_usd=9000),
        call("lookup_order", order_id="a-2088"),
        call("lookup_order", order_id="A-2088\n"),
        call("open_ticket", summary="x" * 201),
        call("open_ticket", summary="x", priority="urgent"),
    ]
    run = await launch(support_agent(ScriptedModel([wrong, "Sorry."])), context=C1)
    assert [made.outcome for made in (await run.result()).calls] == ["invalid"] * 5


@pytest.mark.slow
@pytest.mark.history
async def test_a_refund_is_approved_paid_and_confirmed(launch, client):
    run = await launch(support_agent(), "Refund A-2088, it arrived damaged.", context=C1)
    request = await request_of(run)
    assert (request.preview, request.quorum, paid()) == (
        "Refund 54.00 USD to customer c-1 for order A-2088 (damaged).",
        1,
        [],
    )
    await run.approve(request.id, by="reviewer-1")
    assert "It has been paid" in (await run.result()).text

    again = await client.start("support", "Refund A-2088, it was late.", context=C1)
    assert "was already done" in (await again.result()).text
    assert (paid(), rows("outbox")) == ([("A-2088", "54.00")], 1)


async def test_later_runs_for_the_same_order_pay_no_second_refund(launch, client):
    first = await launch(support_agent(), "Refund A-2088, it was late.", context=C1)
    request = await request_of(first)
    same = await client.start("support", "Refund A-2088, it was late.", context=C1)
    other = await client.start("support", "Refund A-2088, it arrived damaged.", context=C1)
    refused = [await run.result() for run in (same, other)]  # while the first holds the order
    await first.approve(request.id, by="reviewer-1")
    calls = [made for result in (await first.result(), *refused) for made in result.calls]
    outcomes = [made.outcome for made in calls if made.tool == "issue_refund"]
    assert (outcomes, paid()) == (["ok", "error", "error"], [("A-2088", "10.80")])


async def test_a_refund_over_250_usd_takes_two_people(launch):
    run = await launch(support_agent(), "Refund B-3001, it is the wrong item.", context={"customer": "c-2"})
    request = await request_of(run)
    assert ((await run.approve(request.id, by="reviewer-1")).status, paid()) == ("counted", [])
    await run.approve(request.id, by="reviewer-2")
    await run.result()
    assert paid() == [("B-3001", "310.50")]


async def test_triage_hands_an_order_to_support_and_support_asks_for_a_person(client, serve):
    await serve(triage_agent(support_agent()))
    chat = client.chat("triage", context=C1)
    assert (await chat.send("Hello.")).handed_to is None
    reply = await chat.send("Where is A-1042?")
    assert (reply.handed_to, reply.text) == ("support", "Order A-1042 is shipped; its total is 129.90 USD.")
    posted = await chat.post("Get me a person.")
    await next_event(chat, "takeover")
    await chat.take_over(by="lead-1")
    await chat.say("Here.", by="lead-1")
    assert (await posted.result()).staff == "lead-1"
