"""The desk on every adapter, through Temporal, against a vendor that rejects what the real ones reject."""

import itertools
import json
import logging
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.agents import Till, echo
from tests.support.vendor import KEY, VENDORS, Call, Failure, Reply, Vendor, in_order
from tests.support.waiting import request_of, story
from toolbridge import Agent, RunFailed, ToolbridgeError
from toolbridge.activities.model.clients import Throttle
from toolbridge.desk import payments, support_agent
from toolbridge.workflows.model.fallback import Fallback

REFUND = {"order_id": "A-2088", "reason": "damaged"}
DESK_TURNS = [
    [Call("lookup_order", {"order_id": "A-1042"}), Call("lookup_order", {"order_id": "A-2088"})],
    [Call("refund_quote", {"order_id": "2088"}), Call("refund_quote", REFUND)],
    [Call("issue_refund", REFUND)],
]


def desk(request):
    if request.turns < len(DESK_TURNS):
        return Reply("One moment.", DESK_TURNS[request.turns])
    return Reply(f"Refunded {json.loads(request.results[0].text)['amount_usd']} USD.")


async def refund_through(launch, model):
    run = await launch(support_agent(model), "Refund A-2088.", context={"customer": "c-1"})
    await run.approve((await request_of(run)).id, by="reviewer-1")
    result = await run.result()
    assert (result.text, result.steps, result.errors) == ("Refunded 54.00 USD.", 4, 1)
    assert len(payments.receipts()) == 1
    return result


@pytest.mark.slow
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("name", VENDORS)
async def test_the_desk_works_and_native_state_survives_temporal(launch, name, stream):
    with Vendor(desk) as vendor:
        result = await refund_through(launch, vendor.model(name, stream=stream))
    signed = [said.signed for said in vendor.requests[-1].messages if said.role == "assistant"]
    assert (vendor.rejections, signed) == ([], [name != "chat"] * 3)
    assert (result.usage.input_tokens, result.usage.output_tokens) == (400, 40)


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(VENDORS[:4], 2)))
async def test_a_handoff_in_mid_loop(launch, first, second):
    def respond(request):
        return Failure(401) if request.vendor == first and request.turns == 2 else desk(request)

    with Vendor(respond) as vendor:
        await refund_through(launch, [vendor.model(first), vendor.model(second)])
    assert [request.vendor for request in vendor.requests] == [first] * 3 + [second] * 2
    assert vendor.rejections == []


@pytest.mark.slow
@pytest.mark.history
async def test_a_model_that_keeps_failing_is_left_after_three_attempts(launch):
    with Vendor(lambda request: Failure(500) if request.vendor == "openai" else Reply("Hello.")) as vendor:
        run = await launch(Agent("agent", [vendor.model("openai"), vendor.model("deepseek")]))
        assert (await run.result()).text == "Hello."
    assert [request.vendor for request in vendor.requests] == ["openai"] * 3 + ["deepseek"]


@pytest.mark.slow
async def test_retry_after_is_honoured_and_runs_do_not_wake_together(client, serve):
    together = threading.Barrier(4)

    def respond(request):
        if len(vendor.requests) > 4:
            return Reply("Hello.")
        together.wait(30)
        return Failure(429, retry_after=1.5)

    with Vendor(respond) as vendor:
        await serve(Agent("agent", vendor.model("anthropic")))
        runs = [await client.start("agent", "Go.") for _ in range(4)]
        assert [(await run.result()).text for run in runs] == ["Hello."] * 4
    timers = [
        event.timer_started_event_attributes.start_to_fire_timeout.ToTimedelta().total_seconds()
        for run in runs
        async for event in run.handle.fetch_history_events()
        if event.HasField("timer_started_event_attributes")
    ]
    assert len(timers) == 4
    assert 1.5 <= min(timers) < max(timers) <= 2.25


async def test_a_worker_that_is_told_to_wait_holds_back_that_model_and_key(client, serve):
    def respond(request):
        limited = request.model == "busy" and request.headers["authorization"] == "Bearer first"
        return Failure(429, retry_after=120) if limited else Reply(request.model)

    with Vendor(respond, checked=False) as vendor:
        keys = {"a": "first", "b": "first", "other-key": "second"}
        await serve(
            *(
                Agent(name, [vendor.model(f"chat:{id}", api_key=key) for id in ("busy", "spare")])
                for name, key in keys.items()
            )
        )
        answers = [(await (await client.start(name, "Go.")).result()).text for name in keys]
    assert answers == ["spare", "spare", "busy"]
    assert [request.model for request in vendor.requests] == ["busy", "spare", "spare", "busy"]


async def test_a_short_hold_is_waited_out_in_the_worker():
    throttle = Throttle()
    held_at = time.monotonic()
    throttle.hold("account", timedelta(seconds=0.2))
    await throttle.admit("account")
    assert time.monotonic() - held_at >= 0.2


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["cut", "reset", "stall"])
async def test_nothing_from_a_broken_stream_runs(launch, fault):
    till = Till()
    broken = Reply(calls=[Call("pay", {"order": "A", "cents": 1})], fault=fault)
    with Vendor(in_order(broken, Reply("Hello."))) as vendor:
        model = vendor.model("chat", **({"timeout": timedelta(seconds=4)} if fault == "stall" else {}))
        result = await (await launch(Agent("agent", model, tools=[till.tool]))).result()
    assert (result.text, result.steps, result.spend.lost_attempts, till.runs) == ("Hello.", 1, 1, [])


@pytest.mark.history
async def test_a_final_error_fails_the_run_with_its_record_and_without_the_key(launch, caplog):
    caplog.set_level(logging.DEBUG, "toolbridge")
    answers = in_order(Reply(calls=[Call("echo", {"text": "hi"})]), Failure(401, f"Bad key: {KEY}"))
    with Vendor(answers) as vendor:
        run = await launch(Agent("agent", vendor.model("openai"), tools=[echo]))
        with pytest.raises(RunFailed, match="Bad key") as failed:
            await run.result()
    assert str(failed.value).count("openai:gpt") == 1
    assert ([made.result for made in failed.value.record.calls], len(vendor.requests)) == (["hi"], 2)
    stored = b"".join(event.SerializeToString() for event in (await run.handle.fetch_history()).events)
    assert b"Bad key" in stored
    assert KEY.encode() not in stored
    assert KEY not in caplog.text


@pytest.mark.slow
async def test_retries_end_when_patience_does(env, launch):
    env.setenv("TOOLBRIDGE_MODEL_PATIENCE_SECONDS", "1")
    with Vendor(in_order(Failure(503, "Overloaded."))) as vendor:
        run = await launch(Agent("agent", vendor.model("chat")))
        with pytest.raises(RunFailed, match=r"No model answered.*Overloaded"):
            await run.result()
    assert [event.kind for event in await story(run)] == ["message", "retry", "retry", "ended"]


@pytest.mark.parametrize("models", [1, 3])
async def test_the_default_patience_outlasts_half_an_hour(client, models):
    fallback = Fallback(list(range(models)), timedelta(seconds=client.settings.model_patience_seconds))
    times = [datetime(2026, 1, 1, tzinfo=UTC)]
    while at := fallback.after_failure(times[-1], final=False, retry_after=None):
        times.append(at)
    assert timedelta(minutes=30) < times[-1] - times[0] < timedelta(minutes=40)
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) <= timedelta(minutes=1)


@pytest.mark.parametrize(
    ("agent", "complaint"),
    [
        (
            Agent("agent", ["anthropic", "google"]),
            r"(?s)ANTHROPIC_API_KEY is not set.*GEMINI_API_KEY is not set",
        ),
        (Agent("agent", "anthropic", tools=[echo], tool_choice="echo"), "tool_choice"),
        (Agent("agent", "openai:unheard-of", max_cost=1), "max_cost needs a price"),
    ],
)
async def test_what_would_fail_in_a_run_is_refused_when_the_worker_starts(serve, agent, complaint):
    with pytest.raises(ToolbridgeError, match=complaint):
        await serve(agent)
