"""Whether a queue is served does not depend on this machine's clock."""

from datetime import datetime, timedelta

import pytest

from tests.support.waiting import eventually
from toolbridge.temporal import presence


@pytest.mark.parametrize("seconds", [-600, 9, 600])
async def test_a_skewed_clock_changes_nothing(client, env, seconds):
    class Skewed(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(seconds=seconds)

    env.setattr(presence, "datetime", Skewed)
    env.setattr(presence, "_skews", {})
    temporal, queue = client.temporal, client.settings.task_queue
    assert not await presence.is_served(temporal, queue)
    async with presence.announcing(temporal, queue):
        await eventually(lambda: presence.is_served(temporal, queue), 20)

    async def is_gone():
        return not await presence.is_served(temporal, queue)

    env.setattr(presence, "_GONE_AFTER", timedelta(seconds=0.2))
    await eventually(is_gone, 20)
