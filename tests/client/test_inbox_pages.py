"""The inbox's pages, when far more runs wait than a page shows."""

from datetime import timedelta

from tests.support.agents import Till
from tests.support.waiting import eventually
from toolbridge import Agent, Approval
from toolbridge.client.search import inbox
from toolbridge.testing import ScriptedModel, call

TIMEOUTS = {"year": timedelta(days=365), "hour": timedelta(hours=1), "day": timedelta(days=1)}


async def test_a_page_is_in_order_and_does_not_read_every_waiting_run(client, serve, monkeypatch):
    script = [call("pay", order="A", cents=5), "Done."]
    await serve(
        *(
            Agent(name, ScriptedModel(script), tools=[Till(approval=Approval(timeout=timeout)).tool])
            for name, timeout in TIMEOUTS.items()
        )
    )
    for name in [*TIMEOUTS] * 10:
        await client.start(name, "Go.")

    async def all_waiting():
        return len(requests := await client.pending()) == 30 and requests

    everything = await eventually(all_waiting)
    read, rows = [], inbox.rows

    async def counted(*args, **options):
        async for row in rows(*args, **options):
            read.append(row)
            yield row

    monkeypatch.setattr(inbox, "_SPARE_ROWS", 2)
    monkeypatch.setattr(inbox, "rows", counted)
    assert await client.pending(limit=4) == everything[:4]
    assert len(read) <= 16  # a sample, and at worst every run that is due in an hour
    for offset in range(0, 36, 4):
        assert await client.pending(limit=4, offset=offset) == everything[offset : offset + 4]
