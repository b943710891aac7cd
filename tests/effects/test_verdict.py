"""What follows from a call's attempts."""

from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest

from toolbridge.workflows.calls.verdict import AttemptState, Verdict, verdict

NOW, HOUR = datetime(2030, 1, 1, tzinfo=UTC), timedelta(hours=1)
ATTEMPTS = {
    "open": {"state": "open"},
    "happened": {"state": "happened"},
    "ruled-out": {"state": "not_happened"},
    "lost": {"state": "unknown"},
    "lost-under-a-key": {"state": "unknown", "repeatable_until": NOW + HOUR},
    "lost-under-an-old-key": {"state": "unknown", "repeatable_until": NOW},
    "undone-by-a-reset": {"state": "unknown", "origin": "reset"},
    "another-runs": {"state": "unknown", "origin": "other_run"},
}


@pytest.mark.parametrize(
    ("attempts", "expected"),
    [
        ("", Verdict.CLEAR),
        ("ruled-out ruled-out", Verdict.CLEAR),
        ("lost-under-a-key ruled-out", Verdict.REPEATABLE),
        ("lost-under-a-key lost-under-an-old-key", Verdict.IN_DOUBT),
        ("lost-under-a-key undone-by-a-reset", Verdict.IN_DOUBT),
        ("lost ruled-out", Verdict.IN_DOUBT),
        ("another-runs ruled-out", Verdict.IN_DOUBT),
        ("open lost ruled-out", Verdict.UNDER_WAY),
        ("happened open lost ruled-out", Verdict.HAPPENED),
    ],
)
def test_the_verdict_is_the_same_in_any_order(attempts, expected):
    listed = [AttemptState(started_at=NOW, **ATTEMPTS[name]) for name in attempts.split()]
    assert {verdict(order, NOW) for order in permutations(listed)} == {expected}
