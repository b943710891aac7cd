"""No transcript makes an illegal request. The loopback vendor rejects any that is."""

from dataclasses import replace
from itertools import permutations

import pytest

from tests.support.vendor import Call, Reply, Vendor, in_order
from tests.support.vendor.conversation import BRIEF, LOOKUP, QUESTION, answered, ask, converse
from toolbridge.providers.base import Brief, Completion, ModelError, ToolSpec, WireCall
from toolbridge.records.messages import AssistantMessage, ToolResult, UserMessage

DEEP = '{"a":' * 10_000 + "1" + "}" * 10_000
BROKEN_ARGUMENTS = [
    *('{"order_id": "A-', "[1]", '"text"', '{"n": NaN}', '{"n": 1e999}', '{"n": 1' + "0" * 400 + "}"),
    *('{"s": "\\ud800"}', '{"a":' * 100 + "1" + "}" * 100, DEEP),
]
NOTICE = UserMessage(text="Answer now.", notice=True)


def keep_looking(_):
    return Reply(
        "Looking.", [Call("lookup_order", {"order_id": "A-1"}), Call("lookup_order", {"order_id": "A-2"})]
    )


def signed(request):
    return [said.signed for said in request.messages if said.role == "assistant"]


@pytest.mark.parametrize(
    ("first", "second"), list(permutations(["openai", "anthropic", "google", "deepseek"], 2))
)
async def test_a_run_goes_to_another_vendor_and_back(vendor, first, second):
    vendor.respond = keep_looking
    transcript = [QUESTION]
    for spec in (first, second, second, first, first):
        transcript = await converse(vendor.model(spec), transcript)
    assert signed(vendor.requests[2]) == [False, True]
    assert signed(vendor.requests[4]) == [True, False, False, True]
    assert [call.id for call in vendor.requests[1].messages[1].calls] == ["1-0-ours", "1-1-ours"]


@pytest.mark.parametrize("spec", ["openai", "anthropic", "google", "deepseek"])
async def test_native_state_goes_only_to_what_it_was_made_under(vendor, spec):
    vendor.respond = keep_looking
    model = vendor.model(spec)
    transcript = await converse(model)
    await ask(replace(model, stream=False, max_output_tokens=99), transcript)
    await ask(vendor.model(f"{spec}:another"), transcript)
    await ask(model, transcript, replace(BRIEF, instructions="Be brief."))
    await ask(model, transcript, replace(BRIEF, tools=(replace(LOOKUP, description="Find an order."),)))
    with Vendor(keep_looking) as elsewhere:
        await ask(elsewhere.model(spec), transcript)
    assert [signed(request) for request in vendor.requests[1:] + elsewhere.requests] == [[True]] + [
        [False]
    ] * 4


@pytest.mark.parametrize("change", ["native state dropped", "result rewritten"])
async def test_thinking_is_dropped_after_an_earlier_message_changes(vendor, change):
    vendor.respond = keep_looking
    model = vendor.model("anthropic")
    transcript = await converse(model, await converse(model))
    if change == "native state dropped":
        transcript[1].native = None
    else:
        transcript[2].text = "[removed]"
    await ask(model, await converse(model, transcript))
    assert signed(vendor.requests[-1]) == [change == "result rewritten", False, True]


async def test_a_thinking_budget_pauses_for_a_tool_loop_that_another_vendor_began(vendor):
    vendor.respond = in_order(keep_looking(None), keep_looking(None), Reply("Delivered."))
    model = vendor.model(
        "anthropic:claude-haiku-4-5", extra={"thinking": {"type": "enabled", "budget_tokens": 1024}}
    )
    transcript = await converse(model, await converse(model, await converse(vendor.model("openai"))))
    await ask(model, [*transcript, QUESTION])
    assert ["thinking" in request.body for request in vendor.requests[1:]] == [False, False, True]


@pytest.mark.parametrize("ids", [("", ""), ("same", "same"), ("a", "b"), ("a:1|x", "b\0"), ("x" * 500, "y")])
async def test_unusable_or_repeated_ids_are_replaced(vendor, spec, ids):
    vendor.respond = in_order(Reply(calls=[Call("lookup_order", {}, wire_id) for wire_id in ids]))
    model = vendor.model(spec)
    await ask(model, await converse(model, await converse(model)))
    expected = ["", ""] if (spec, ids) == ("google", ("", "")) else ["4-0-ours", "4-1-ours"]
    assert [result.call_id for result in vendor.requests[-1].results] == expected


async def test_replacing_ids_keeps_deepseeks_reasoning(vendor):
    vendor.respond = in_order(Reply(calls=[Call("lookup_order", {}, "")]))
    await ask(vendor.model("deepseek"), await converse(vendor.model("deepseek")))
    assert signed(vendor.requests[1]) == [True]


async def test_broken_arguments_in_history_are_quoted(vendor, spec):
    calls = tuple(WireCall("", "lookup_order", text) for text in BROKEN_ARGUMENTS)
    await ask(vendor.model(spec), answered([QUESTION], Completion(calls=calls)))
    sent = [call.arguments["invalid_arguments"][:100] for call in vendor.requests[0].messages[1].calls]
    assert sent == [text[:100] for text in BROKEN_ARGUMENTS]


@pytest.mark.parametrize(
    "arguments", ["[1]", '{"n": NaN}', '{"s": "\\ud800"}', BROKEN_ARGUMENTS[-2]], ids=range(4)
)
async def test_a_vendors_own_broken_arguments_reach_us_but_do_not_go_back(vendor, model, arguments):
    vendor.respond = in_order(Reply(calls=[Call("lookup_order", arguments)]))
    transcript = await converse(model)
    await ask(model, transcript)
    assert transcript[1].calls[0].arguments.replace(" ", "") == arguments.replace(" ", "")
    assert list(vendor.requests[1].messages[1].calls[0].arguments) == ["invalid_arguments"]


async def test_calls_to_unknown_tools_go_back_under_legal_names(vendor, spec):
    names = ["no such tool!", "", "lookup.order", "x" * 300]
    vendor.respond = in_order(Reply(calls=[Call(name) for name in names]))
    transcript = await converse(vendor.model(spec))
    await ask(vendor.model(spec), transcript)
    assert [call.name for call in transcript[1].calls] == names
    assert "lookup_order" not in [result.name for result in vendor.requests[1].results]


async def test_blank_turns_and_results_and_notices(vendor, spec):
    vendor.respond = in_order(Reply(" \n"), Reply(" ", [Call("lookup_order")]), Reply("Done."))
    model = vendor.model(spec)
    transcript = [*await converse(model, [UserMessage(text=""), QUESTION]), NOTICE]
    transcript = [*answered(transcript, await ask(model, transcript), result=""), NOTICE, NOTICE]
    transcript[-3].is_error = True
    await ask(model, [*await converse(model, transcript), QUESTION])
    request = vendor.requests[-1]
    assert [said.role for said in request.messages] == [
        "user",
        "assistant",
        "tool",
        "user",
        "assistant",
        "user",
    ]
    assert request.messages[0].text == f"(empty message)\n\n{QUESTION.text}\n\n{NOTICE.text}"
    assert signed(request) == [spec != "chat"] * 2


async def test_the_user_speaks_first_and_last(vendor, spec):
    await ask(vendor.model(spec), [AssistantMessage(text="Hello."), AssistantMessage(text="Anyone?")])
    assert [said.role for said in vendor.requests[0].messages] == ["user", "assistant"] * 2 + ["user"]


async def test_lone_surrogates_and_nuls_in_both_directions(vendor, model):
    vendor.respond = in_order(Reply("a\ud800\0b"))
    transcript = await converse(model, [UserMessage.model_construct(text="c\udfff\0d")], Brief("e\ud800"))
    await ask(model, [*transcript, QUESTION], Brief("e\ud800"))
    assert [said.text for said in vendor.requests[1].messages[:2]] == ["c\ufffd\0d", "a\ufffd\0b"]


async def test_calls_are_retold_once_the_agent_has_no_tools(vendor, spec):
    vendor.respond = keep_looking
    await ask(vendor.model(spec), await converse(vendor.model(spec)), Brief(parallel_calls=False), "none")
    _, turn, results = vendor.requests[1].messages
    assert "Called lookup_order" in turn.text
    assert results.text.count("delivered") == 2


async def test_a_removed_tool_stays_in_history(vendor, spec):
    vendor.respond = keep_looking
    await ask(
        vendor.model(spec), await converse(vendor.model(spec)), Brief(tools=(ToolSpec("other", "", {}),))
    )
    assert [result.name for result in vendor.requests[1].results] == ["lookup_order"] * 2


async def test_a_transcript_whose_calls_and_results_do_not_pair_is_not_sent(vendor):
    unanswered = answered([QUESTION], Completion(calls=(WireCall("a", "lookup_order", "{}"),)))[:-1]
    for transcript in (unanswered, [QUESTION, ToolResult(call_id="a", text="")]):
        with pytest.raises(ModelError, match="The transcript has") as caught:
            await ask(vendor.model("chat"), transcript)
        assert caught.value.kind == "final"
    assert not vendor.requests
