"""A quota's arithmetic, against a plain list of what really happened."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

import pytest

from toolbridge import Approval, Budget, Limit
from toolbridge.records.quotas import Caps, Hold, Holder, Quota, QuotaChange, Tally
from toolbridge.tools.limit import exact
from toolbridge.workflows.locks import tally as arithmetic

START, DAY = datetime(2030, 1, 1, tzinfo=UTC), timedelta(days=1)
QUOTA = Quota(kind="limit", name="day")


class Counter:
    def __init__(self, **caps):
        self.now, self.tally = START, Tally(quota=QUOTA, caps=Caps(window=DAY, **caps))

    def do(self, action, id, amount=1, committed_at=None):
        hold = Hold(quota=QUOTA, caps=self.tally.caps, id=str(id), amount=amount, committed_at=committed_at)
        holder = Holder(workflow_id="w", run_id="r", first_run_id="r", call_id=str(id))
        change = QuotaChange(action=action, hold=hold, holder=holder)
        while (answer := arithmetic.apply(self.tally, change, self.now)).unchecked:
            pass
        return answer


@pytest.mark.parametrize("seed", range(3))
def test_no_window_ever_holds_more_than_the_caps_and_a_small_one_refuses_only_when_full(seed):
    random, counter, paid, reserved = Random(seed), Counter(count=12, total=40), [], {}
    for id in range(600):
        counter.now += timedelta(minutes=random.randrange(90))
        held = [amount for at, amount in paid if at > counter.now - DAY] + list(reserved.values())
        amount = Decimal(random.randrange(1, 70)) / 10
        fits = len(held) < 12 and sum(held) + amount <= 40
        assert (counter.do("reserve", id, amount).status == "granted") == fits
        reserved |= {id: amount} if fits else {}
        for each in [each for each in reserved if random.random() < 0.5]:
            action, amount = random.choice(["commit", "commit", "release"]), reserved.pop(each)
            for _ in range(2):  # as when its activity is retried
                counter.do(action, each, amount)
            paid += [(counter.now, amount)] * (action == "commit")


def test_a_busy_limit_stays_small_and_exact_and_can_give_merged_room_back():
    counter = Counter(count=1_500)
    for id in range(1_500):
        counter.now += timedelta(seconds=20)
        counter.do("reserve", id)
        counter.do("commit", id)
    assert len(counter.tally.used) <= 600
    refusal = counter.do("reserve", "next")
    assert (refusal.status, START + DAY < refusal.room_at < START + DAY * 1.01) == ("refused", True)
    for _ in range(2):
        counter.do("give_back", 3, committed_at=START + timedelta(seconds=80))
    assert [counter.do("reserve", id).status for id in ("next", "last")] == ["granted", "refused"]


@pytest.mark.parametrize("amount", [-1, None, float("nan"), float("inf"), "ten", True, 1e30, [1]])
def test_an_amount_must_be_a_finite_number_that_is_not_negative(amount):
    with pytest.raises(ValueError, match="must be a number"):
        exact("It", amount)


def test_sums_are_exact():
    assert sum(exact("It", 0.1) for _ in range(3)) == exact("It", "0.3")


@pytest.mark.parametrize(
    ("declare", "fault"),
    [
        (lambda: Limit("day", window=DAY), "a count, a total or both"),
        (lambda: Limit("day", window=DAY, total=5), "go together"),
        (lambda: Limit("day", window=1, count=1), "timedelta"),
        (lambda: Limit("day", window=DAY, count=1, over=["leads"]), "an Approval"),
        (lambda: Limit("", window=DAY, count=1, over=Approval()), "name"),
        (lambda: Budget("month", usd=0, window=DAY), "more than 0"),
        (lambda: Budget("month", usd=1, window=DAY, per=lambda args, ctx: 1), r"takes \(ctx\)"),
    ],
)
def test_a_mistake_is_found_where_it_is_declared(declare, fault):
    with pytest.raises((TypeError, ValueError), match=fault):
        declare()
