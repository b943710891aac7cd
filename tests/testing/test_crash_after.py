"""Killing a worker after a user's own tool. The starter app's test covers a key that is honoured."""

import asyncio

import pytest

from tests.testing import till_app
from toolbridge import ToolbridgeError
from toolbridge.testing import call


@pytest.fixture
def crash_after(harness, env, tmp_path):
    env.setenv("TILL_FILE", str(tmp_path / "till"))

    def crash(tool, app=till_app.__file__):
        def count():
            return till_app.entries().count(tool)

        return harness.crash_after(app, "till", call(tool), count_effects=count)

    return crash


@pytest.mark.slow
async def test_only_a_tool_that_wrongly_claims_to_be_idempotent_happens_twice(crash_after):
    # Together, since each waits out the dead worker's heartbeat.
    careless, blind, checked = await asyncio.gather(
        crash_after("ignores_its_key"),
        crash_after("cannot_be_checked", app="tests.testing.till_app"),
        crash_after("can_be_checked"),
    )
    assert (careless.happened_twice, careless.effects, careless.in_doubt) == (True, 2, False)
    assert (blind.happened_twice, blind.effects, blind.in_doubt) == (False, 1, True)
    assert (checked.happened_twice, checked.in_doubt, checked.result.calls[0].result) == (
        False,
        False,
        "found",
    )


async def test_a_test_that_would_prove_nothing_fails(crash_after):
    with pytest.raises(ToolbridgeError, match=r"never returned, so nothing was tested: .*The till is shut"):
        await crash_after("refuses")
    with pytest.raises(ToolbridgeError, match=r"There is no file missing\.py"):
        await crash_after("refuses", app="missing.py")
