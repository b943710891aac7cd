import logging

import pytest

from tests.support.agents import Till, scripted
from tests.support.fleet import Fleet
from tests.support.telemetry import logged, stop
from tests.support.waiting import eventually, request_of
from toolbridge import DecisionRefused, connect
from toolbridge.logs import _Text
from toolbridge.temporal.devserver import free_port
from toolbridge.testing import call


@pytest.mark.slow
@pytest.mark.own_server
@pytest.mark.parametrize("metrics", [False, True])
async def test_temporals_own_warnings_are_log_lines_too(env, tmp_path, metrics):
    with Fleet(tmp_path) as fleet:
        fleet.env["TOOLBRIDGE_LOG_FORMAT"] = "json"
        if metrics:
            fleet.env["TOOLBRIDGE_METRICS_ADDRESS"] = f"127.0.0.1:{free_port()}"
        worker = await fleet.worker()
        env.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", f"unknown:{'A' * 43}=")
        run = await (await connect()).start("refunds", "Go.")
        await eventually(lambda: "Failing workflow task" in worker.log.read_text())
        await run.handle.terminate()
        await stop(worker)
    assert any("Failing workflow task" in line["message"] for line in logged(worker))


async def test_a_decision_that_comes_after_its_turn_is_logged_with_its_call(launch, caplog):
    pays = [call("pay", order=order, cents=1) for order in "AB"]
    run = await launch(scripted(pays, Till(approval=True).tool))
    await run.approve((first := await request_of(run)).id, by="reviewer-1")
    await request_of(run, but=[first])
    for request_id in (first.id, "mistyped"):
        with pytest.raises(DecisionRefused):
            await run.deny(request_id, by="reviewer-2")
    refused = [record.toolbridge for record in caplog.records if record.message == "decision refused"]
    assert [(line["request_id"], line.get("call_id")) for line in refused] == [
        (first.id, first.call_id),
        ("mistyped", None),
    ]


def test_an_id_cannot_forge_a_field_or_a_line():
    fields = {"workflow_id": "a call_id=1\nWARNING \x1b[2J\u202e", "step": 1}
    line = _Text().format(
        logging.makeLogRecord({"msg": "run done", "levelname": "INFO", "toolbridge": fields})
    )
    assert line.endswith(r'run done workflow_id="a call_id=1\nWARNING \u001b[2J<U+202E>" step=1')
