"""These run the real tools on a real Temporal server, which `harness` starts. No key is needed."""

import asyncio
from contextlib import closing

import app
import pytest

from toolbridge.testing import call

REFUND = call("refund_order", order_id="A-1")


@pytest.fixture(autouse=True)
def own_database(tmp_path, monkeypatch):
    monkeypatch.setenv("APP_DATABASE", str(tmp_path / "payments.sqlite"))


def refunds():
    with closing(app.payments()) as db:
        return db.execute("SELECT order_id, cents FROM refunds").fetchall()


def test_an_approved_refund_is_paid_once_though_asked_for_twice(harness):
    result = asyncio.run(harness.run(app.shop, "Refund A-1", model=[REFUND, REFUND, "Done."]))
    assert result.stopped == "done"
    assert refunds() == [("A-1", 5400)]


def test_a_denied_refund_is_not_paid(harness):
    result = asyncio.run(harness.run(app.shop, "Refund A-1", model=[REFUND, "Sorry."], decide="deny"))
    assert result.calls[0].outcome == "denied"
    assert refunds() == []


def test_a_crash_just_after_paying_does_not_pay_twice(harness):
    crash = harness.crash_after(app.__file__, "shop", REFUND, count_effects=lambda: len(refunds()))
    report = asyncio.run(crash)
    assert not report.happened_twice
    assert not report.in_doubt
