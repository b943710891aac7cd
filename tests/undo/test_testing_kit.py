"""Sagas in the testing kit."""

import pytest

from tests.cli.invoking import cli
from tests.support.tickets import clerk, ticket
from toolbridge.desk.database import transaction
from toolbridge.testing import call

from .shop import Shop


@pytest.mark.slow
async def test_a_replay_runs_no_step_unless_it_is_asked_to(client, serve, harness, tmp_path):
    await serve(agent := clerk((shop := Shop()).saga, shop.charge))
    first = await (run := await ticket(client, "A", 5, tool="exchange")).result()
    (path := tmp_path / "run.json").write_text((await cli("export", run.id)).stdout)
    (again,) = await harness.replay(agent, path)
    assert (again.calls[0].result, len(shop.log)) == (first.calls[0].result, 3)
    await harness.replay(agent, path, effects=["exchange"])
    assert shop.log == ["reserve", "charge", "ship"] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sku", "step", "rows", "outcome"),
    [
        ("S-1", "charge_difference", "charges", "ok"),
        ("S-9", "charge_difference.undo", "charges WHERE cents < 0", "undone"),
    ],
)
async def test_a_crash_after_a_step_or_an_undo(harness, env, tmp_path, sku, step, rows, outcome):
    def count():
        with transaction() as db:
            return db.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]

    env.setenv("DESK_DATABASE", str(tmp_path / "desk.sqlite"))
    exchange, context = call("exchange", order_id="A-2088", sku=sku), {"customer": "c-1"}
    report = await harness.crash_after(
        "toolbridge.desk.app", "support", exchange, step=step, count_effects=count, context=context
    )
    assert (report.effects, report.result.calls[0].outcome) == (1, outcome)
