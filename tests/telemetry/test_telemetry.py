"""Logs, traces and metrics tell the same story of a run."""

import logging
from collections import Counter
from pathlib import Path

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Interceptor, OutboundInterceptor

from tests.support.agents import Till, scripted
from tests.support.fleet import Fleet
from tests.support.telemetry import Scrape, intercepted, logged, stop
from tests.support.vendor import Call, Failure, Reply, Vendor, in_order
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import Client, DecisionRefused, RunFailed, connect
from toolbridge.records.usage import Usage
from toolbridge.telemetry.metrics import with_prometheus
from toolbridge.temporal.devserver import free_port
from toolbridge.testing import call
from toolbridge.worker import serve

USAGE = Usage(input_tokens=100, cached_tokens=50, output_tokens=10)
CALLS = [Call("pay", {"order": f"secret-{end}"}) for end in ("denied", "lost")]
CALLS += [Call("hurry"), Call("secret_tool")]


@pytest.mark.slow
async def test_a_run_that_outlives_its_worker_is_told_once_and_without_content(
    client, env, collector, tmp_path
):
    address = f"127.0.0.1:{free_port()}"
    Path("prices.json").write_text('{"shop-model": {"input": 2, "cached_input": 1, "output": 10}}')
    answers = in_order(Reply("secret thought", CALLS, USAGE), Reply("secret answer", usage=USAGE))

    async def waiting(approval, in_doubt):
        def counts():
            return [Scrape(address)("toolbridge_waiting_runs", kind=k) for k in ("approval", "in_doubt")]

        await eventually(lambda: counts() == [approval, in_doubt])

    with Vendor(answers) as vendor, Fleet(tmp_path) as fleet:
        fleet.env |= vendor.env() | {
            "TOOLBRIDGE_LOG_FORMAT": "json",
            "TOOLBRIDGE_TRACES": "on",
            "TOOLBRIDGE_METRICS_ADDRESS": address,
            "TOOLBRIDGE_METRICS_INTERVAL_SECONDS": "0.1",
        }
        first = await fleet.worker(app="tests.telemetry.watched_app")
        run = await client.start("agent", "secret prompt", context={"who": "secret"})
        await next_event(run, "call", lambda event: event.call.outcome == "expired")
        await waiting(1, 0)
        denied, lost = (await run.status()).requests
        await run.deny(denied.id, by="secret reviewer", reason="secret reason")
        with pytest.raises(DecisionRefused):
            await run.approve(denied.id, by="reviewer-2")
        before = Scrape(address)
        await stop(first)

        second = await fleet.worker(app="tests.telemetry.watched_app")
        await waiting(1, 0)  # this process has never seen the run
        await run.approve(lost.id, by="reviewer-1")
        await waiting(0, 1)
        doubt = await request_of(run, "in_doubt")
        await run.resolve(doubt.id, by="reviewer-1", happened=True, result="secret result")
        result = await run.result()
        await waiting(0, 0)
        after = Scrape(address)
        await stop(second)

    lines = [line for line in logged(first, second) if line["logger"] == "toolbridge.run"]
    assert {(line["workflow_id"], line["agent"]) for line in lines} == {(run.id, "agent")}
    ids = [made.id for made in result.calls]
    assert Counter((line["message"], line["level"], line.get("call_id")) for line in lines) == Counter(
        [
            ("message received", "info", None),
            *[("model answered", "info", None)] * 2,
            *[("request approval", "info", id) for id in ids[:3]],
            ("call invalid", "info", ids[3]),
            ("call expired", "warning", ids[2]),
            ("decision settled", "info", ids[0]),
            ("call denied", "warning", ids[0]),
            ("decision refused", "warning", ids[0]),
            *[("decision settled", "info", ids[1])] * 2,
            ("attempt unknown", "warning", ids[1]),
            ("request in_doubt", "warning", ids[1]),
            ("call ok", "info", ids[1]),
            ("run done", "info", None),
        ]
    )
    turn = next(line for line in lines if line["message"] == "model answered")
    assert (turn["model"], turn["cached_tokens"], turn["cost"]) == ("chat:shop-model", 50, 0.00035)
    assert turn["latency"] > 0
    [own] = [line for line in logged(second) if line["logger"] == "shop"]
    assert (own["workflow_id"], own["call_id"]) == (run.id, ids[1])

    # The second worker replayed the first one's half, and counted none of it.
    for name, labels, expected in [
        ("endings_total", {"ending": "done"}, [0, 1]),
        ("endings_total", {"ending": "failed"}, [0, 0]),
        ("calls_total", {"tool": "pay", "outcome": "denied"}, [1, 0]),
        ("calls_total", {"tool": "hurry", "outcome": "expired"}, [1, 0]),
        ("calls_total", {"outcome": "invalid"}, [1, 0]),
        ("requests_total", {"kind": "approval"}, [3, 0]),
        ("requests_total", {"kind": "in_doubt"}, [0, 1]),
        ("refused_decisions_total", {}, [1, 0]),
        ("tokens_total", {"type": "cached"}, [50, 50]),
        ("cost_microdollars_total", {"model": "chat:shop-model"}, [350, 350]),
        ("model_latency_seconds_bucket", {"le": "120"}, [1, 1]),
    ]:
        assert [s(f"toolbridge_{name}", agent="agent", **labels) for s in (before, after)] == expected, name

    assert collector.names == {
        "invoke_agent agent": 1,
        "chat shop-model": 2,
        "review pay": 2,
        "review hurry": 1,
        "approval pay": 2,
        "approval hurry": 1,
        "execute_tool pay": 1,
        "in_doubt pay": 1,
    }
    [root], [attempt] = collector.named("invoke_agent agent"), collector.named("execute_tool pay")
    assert (root.parent, root.service, root.attributes["gen_ai.usage.input_tokens"]) == (
        "",
        "toolbridge",
        300,
    )
    for span in collector.spans:
        assert span is root or (span.trace, span.parent) == (root.trace, root.id)
        assert root.start <= span.start <= span.end <= root.end
    assert collector.named("chat shop-model")[0].attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "chat",
        "gen_ai.request.model": "shop-model",
        "gen_ai.request.stream": True,
        "gen_ai.agent.name": "agent",
        "gen_ai.conversation.id": run.id,
        "gen_ai.response.finish_reasons": ["tool_call"],
        "gen_ai.usage.input_tokens": 150,
        "gen_ai.usage.cache_read.input_tokens": 50,
        "gen_ai.usage.cache_creation.input_tokens": 0,
        "gen_ai.usage.output_tokens": 10,
        "toolbridge.cost": 0.00035,
        "toolbridge.step": 1,
    }
    told = attempt.attributes
    assert (attempt.failed, told["error.type"], told["gen_ai.tool.call.id"]) == (
        True,
        "ConnectionError",
        ids[1],
    )

    assert "secret" not in first.log.read_text() + second.log.read_text() + before.text + after.text
    assert b"secret" not in collector.raw
    assert b"The line dropped" not in collector.raw


class Garbling(Interceptor):
    def intercept_client(self, next):
        class Outbound(OutboundInterceptor):
            async def start_workflow(self, input):
                input.headers = dict.fromkeys(["_tracer-data", "toolbridge-span"], Payload(data=b"[1"))
                return await super().start_workflow(input)

        return Outbound(next)


@pytest.mark.slow
async def test_failures_and_cancellations_are_told_apart(client, env, collector, caplog):
    env.setenv("TOOLBRIDGE_TRACES", "on")
    caplog.set_level(logging.INFO, "toolbridge.run")
    address, traced = f"127.0.0.1:{free_port()}", await connect()
    watched = Client(await with_prometheus(traced.temporal, address), traced.settings)
    agent = scripted([call("pay", order="A", cents=1)], Till(approval=True).tool)
    with Vendor(in_order(Failure(400, "secret complaint"))) as vendor:
        agent.models = (vendor.model("chat:broken"), *agent.models)
        async with serve(watched, [agent]):
            cancelled = await intercepted(client, Garbling()).start("agent", "Go.")
            await request_of(cancelled)
            await cancelled.cancel()
            for run in (cancelled, await client.start("misspelt", "Go.")):
                with pytest.raises(RunFailed):
                    await run.result()
            scrape = Scrape(address)

    assert scrape("toolbridge_endings_total", agent="agent", ending="cancelled") == 1
    assert scrape("toolbridge_endings_total", agent="", ending="failed") == 1
    assert scrape("toolbridge_model_failures_total", model="chat:broken") == 1
    errors = {span.name: span.attributes["error.type"] for span in collector.spans if span.failed}
    assert errors == {
        "chat broken": "final",
        "invoke_agent agent": "cancelled",
        "invoke_agent misspelt": "failed",
    }
    lines = {
        record.message: record.toolbridge for record in caplog.records if record.name == "toolbridge.run"
    }
    assert lines["model failed"]["model"] == "chat:broken"
    assert (lines["run cancelled"]["agent"], lines["run failed"]["agent"]) == ("agent", "misspelt")
    assert b"secret" not in collector.raw
