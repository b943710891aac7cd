"""Whatever goes wrong gives a `ModelError` that says whether to try again."""

import asyncio
import json
import socket
import threading
import traceback
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.vendor import KEY, Call, Failure, Overflow, Raw, Reply, in_order
from tests.support.vendor.conversation import BRIEF, QUESTION, ask, opened
from toolbridge.providers.base import ModelError, Prompt

REFUND = Reply("Refunding.", [Call("lookup_order", {"order_id": "A-1"})])
DEEP = "[" * 10_000 + "]" * 10_000


async def failure(model):
    with pytest.raises(ModelError) as caught:
        await ask(model)
    return caught.value


@pytest.mark.parametrize("fault", ["cut", "reset"])
async def test_a_reply_that_ends_early_is_transient_and_its_usage_lost(vendor, model, fault):
    vendor.respond = in_order(replace(REFUND, fault=fault))
    error = await failure(model)
    assert (error.kind, error.billed, error.usage) == ("transient", True, None)
    assert error.persistent == (fault == "cut" and not model.stream)  # that is whole, but not JSON


async def test_a_stalled_reply_is_transient(vendor, model):
    vendor.respond = in_order(replace(REFUND, fault="stall"))
    error = await failure(replace(model, timeout=timedelta(seconds=0.1)))
    assert (error.kind, error.usage) == ("transient", None)


async def test_a_stream_may_be_silent_for_half_of_the_timeout(vendor, spec):
    vendor.respond = in_order(replace(REFUND, fault="stall"))
    error = await failure(vendor.model(spec, timeout=timedelta(seconds=1)))
    assert str(error) == "the server sent nothing for 0.5 s"


async def test_a_stream_that_never_ends_is_stopped(vendor):
    vendor.respond = lambda _: Reply(iter(lambda: "and on " * 1000, None))
    assert (await failure(vendor.model("chat", timeout=timedelta(seconds=0.3)))).kind == "transient"


async def test_cancelling_is_not_an_error_and_leaves_the_provider_usable(vendor, spec):
    vendor.respond = in_order(replace(REFUND, fault="stall"), Reply("Hello."))
    started = asyncio.Event()
    async with opened(vendor.model(spec)) as provider:
        task = asyncio.create_task(provider.complete(Prompt([QUESTION], BRIEF), lambda _: started.set()))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await provider.complete(Prompt([QUESTION], BRIEF), lambda _: None)).text == "Hello."


async def test_concurrent_requests_do_not_mix(vendor, spec):
    together = threading.Barrier(4)

    def echo(request):
        yield request.messages[0].text
        together.wait(30)
        yield "!"

    vendor.respond = lambda request: Reply(echo(request))
    async with opened(vendor.model(spec)) as provider:
        prompts = [Prompt([QUESTION.model_copy(update={"text": text})], BRIEF) for text in "abcd"]
        completions = await asyncio.gather(*(provider.complete(prompt, lambda _: None) for prompt in prompts))
    assert [completion.text for completion in completions] == ["a!", "b!", "c!", "d!"]


async def test_a_server_that_is_down_bills_nothing(vendor, spec):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        error = await failure(
            vendor.model(spec, base_url=f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        )
    assert (error.kind, error.billed) == ("transient", False)
    assert "cannot connect" in str(error)


async def test_statuses_are_classified_and_the_sdk_never_retries(vendor, model):
    kinds = {
        **dict.fromkeys((400, 401, 402, 403, 404, 422), "final"),
        **dict.fromkeys((408, 409, 429, 500, 503, 529), "transient"),
        413: "overflow",
    }
    for status, kind in kinds.items():
        vendor.respond = in_order(Failure(status, "No luck."))
        error = await failure(model)
        assert (status, error.kind, error.billed, error.retry_after) == (status, kind, False, None)
        assert str(error).startswith(f"HTTP {status}")
        assert str(error).endswith("No luck.")
    assert len(vendor.requests) == len(kinds)


async def test_overflow(vendor, model):
    vendor.respond = in_order(Overflow())
    assert (await failure(model)).kind == "overflow"


async def test_the_vendors_wait_is_passed_on(vendor, model):
    vendor.respond = in_order(Failure(429, retry_after=7.5))
    assert (await failure(model)).retry_after == timedelta(seconds=7.5)


@pytest.mark.parametrize(
    ("headers", "kind", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, "transient", 0.25),
        ({"retry-after": "Thu, 01 Jan 2015 00:00:00 GMT"}, "transient", 0),
        ({"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}, "transient", 86_400),
        ({"retry-after": "-3"}, "transient", 0),
        ({"retry-after": "nan", "retry-after-ms": "inf"}, "transient", None),
        ({"x-should-retry": "false"}, "final", None),
    ],
)
async def test_retry_headers(vendor, headers, kind, seconds):
    vendor.respond = in_order(Raw("{}", 503, headers=headers))
    error = await failure(vendor.model("openai"))
    assert (error.kind, error.retry_after) == (kind, None if seconds is None else timedelta(seconds=seconds))


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        ("openai", "insufficient_quota"),
        ("anthropic", "enforced_spend_limit_reached"),
        ("google", "GenerateRequestsPerDayPerProjectPerModel"),
    ],
)
async def test_a_spent_quota_is_final(vendor, spec, code):
    vendor.respond = in_order(Failure(429, retry_after=2, code=code))
    assert (await failure(vendor.model(spec))).kind == "final"


async def test_a_key_that_the_vendor_echoes_is_removed(vendor, model, monkeypatch):
    monkeypatch.setenv("WRONG_KEY", "-".join(["not", "the", "right", "one"]))
    error = await failure(replace(model, api_key_env="WRONG_KEY"))
    assert error.kind == "final"
    assert "Incorrect API key provided: [key]" in str(error)
    assert "not-the-right" not in "".join(traceback.format_exception(error))
    assert error.__context__ is error.__cause__ is None


async def test_a_masked_or_clipped_key_is_removed(vendor):
    vendor.respond = in_order(Failure(401, f"Bad key loopba****6789, or ****6789. {f'{KEY} ' * 1000}"))
    message = str(await failure(vendor.model("openai")))
    assert "loop" not in message
    assert "6789" not in message
    assert len(message) <= 2_000


async def test_garbage_is_transient_unless_the_status_says_otherwise(vendor, model):
    bodies = [b"", b"<html>Welcome</html>", b"\xff\xfe\x00", b"null", b"[]", b"7", b"{}", DEEP.encode()]
    bodies += [json.dumps(dict.fromkeys(("choices", "output", "content", "candidates", "type"), 5)).encode()]
    answers = [Raw(body, content_type="text/html") for body in bodies]
    answers += [Raw(body, status) for body in bodies for status in (200, 502)]
    answers += [Raw(b"event: x\ndata: %s\n\n" % body, content_type="text/event-stream") for body in bodies]
    for answer in answers:
        vendor.respond = in_order(answer)
        assert (await failure(model)).kind == "transient", answer
    vendor.respond = in_order(Raw("<html>Forbidden</html>", 403, "text/html"))
    assert (await failure(model)).kind == "final"


async def test_very_deep_arguments_arrive_as_text_or_fail_the_request(vendor, model):
    vendor.respond = in_order(Reply(calls=[Call("lookup_order", DEEP)]))
    if model.vendor == "google" or (model.vendor == "anthropic" and not model.stream):
        assert (await failure(model)).kind == "transient"
    else:
        assert (await ask(model)).calls[0].arguments == DEEP


async def test_five_thousand_calls(vendor, spec):
    vendor.respond = in_order(Reply(calls=[Call("lookup_order", f'{{"n":{n}}}') for n in range(5_000)]))
    completion = await ask(vendor.model(spec, stream=False))
    assert [call.arguments for call in completion.calls] == [f'{{"n":{n}}}' for n in range(5_000)]
