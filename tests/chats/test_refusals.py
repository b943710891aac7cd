"""What a vendor will never take fails alone, and is not sent again."""

import pytest

from tests.support.agents import Till, echo
from tests.support.pictures import PDF, picture
from tests.support.vendor import VENDORS, Call, Failure, Overflow, Reply, Vendor
from toolbridge import Agent, File, RunFailed, tool

pytestmark = pytest.mark.usefixtures("store")

FILTERED = Failure(400, "The prompt triggered our content management policy.", code="content_filter")
FOUR_VENDORS = VENDORS[:4]


def text_of(request):
    return "\n".join(said.text for said in request.messages)


def files_in(request):
    return [data for said in request.messages for _, data in said.files]


def filtering(request, refusal=FILTERED):
    return refusal if "POISON" in text_of(request) else Reply("Fine.")


@pytest.fixture
def chatting(client, serve):
    async def begin(model, *tools, history=None, **options):
        await serve(Agent("agent", model, tools=tools, **options))
        return client.chat("agent", history=history)

    return begin


async def next_request(chat, vendor):
    """The next message costs one request, which is returned."""
    before = len(vendor.requests)
    assert (await chat.send("And now?")).stopped == "done"
    (request,) = vendor.requests[before:]
    assert vendor.rejections == []
    return request


@pytest.mark.slow
@pytest.mark.parametrize("name", FOUR_VENDORS)
async def test_a_filtered_message_fails_alone_whether_by_an_error_or_a_stop_reason(chatting, name):
    refusals = [FILTERED]
    with Vendor(lambda request: filtering(request, refusals[-1])) as vendor:
        chat = await chatting(vendor.model(name))
        await chat.send("I am allergic to peanuts.")
        with pytest.raises(RunFailed, match="content management policy") as failed:
            await chat.send("POISON", files=[picture()])
        assert failed.value.record.spend.turns == 0
        assert files_in(await next_request(chat, vendor)) == []
        for refusals[-1] in (Reply(stop="refused"), Reply("I will not.", stop="refused")):
            assert (await chat.send("POISON")).stopped == "refused"
            assert "peanuts" in text_of(await next_request(chat, vendor))


@pytest.mark.slow
@pytest.mark.parametrize("refusal", [FILTERED, Reply(stop="refused")], ids=["error", "stop reason"])
async def test_only_the_culprits_leave_a_long_history(chatting, refusal):
    said = [f"POISON {n}" if n in (6, 41) else f"Fact {n}." for n in range(60)]
    history = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]
    with Vendor(lambda request: filtering(request, refusal)) as vendor:
        chat = await chatting(vendor.model("anthropic"), history=history)
        reply = await chat.send("Hello.")
        taken = [request for request in vendor.requests if "POISON" not in text_of(request)]
        view = text_of(await next_request(chat, vendor))
    assert (reply.text, reply.steps, len(reply.warnings)) == ("Fine.", 1, 2)
    assert [text for text in said if text not in view] == ["POISON 6", "POISON 41"]
    assert sum(text_of(request).count("Fact") for request in taken) == 2 * 58  # the search, and the answer
    assert reply.spend.turns >= len(taken)


@pytest.mark.slow
@pytest.mark.parametrize("name", FOUR_VENDORS)
async def test_a_filtered_result_is_dropped_and_its_effect_is_still_told(chatting, name):
    @tool
    def post(to: str) -> str:
        """Post."""
        return "Sent. POISON"

    def respond(request):
        if text_of(request) == "Go.":
            return Reply(calls=[Call("post", {"to": "me"}), Call("echo", {"text": "Kept."})])
        return filtering(request)

    with Vendor(respond) as vendor:
        chat = await chatting(vendor.model(name), post, echo)
        reply = await chat.send("Go.")
        results = [said.text for said in (await next_request(chat, vendor)).messages if said.role == "tool"]
    assert ([made.outcome for made in reply.calls], reply.text) == (["ok", "ok"], "Fine.")
    assert results == [
        "[The call succeeded. Its result is not shown: the model's vendor refused it.]",
        "Kept.",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", FOUR_VENDORS)
async def test_a_refusal_costs_only_its_file_and_a_limit_only_the_oldest(chatting, name):
    photos, bad = [picture(colour=(n, 0, 0), name=f"{n}.png") for n in range(7)], picture(name="bad.png")

    def respond(request):
        if bad.data in files_in(request):
            return Failure(400, "Could not process image.")
        return Failure(400, "At most 4 image(s).") if len(files_in(request)) > 4 else filtering(request)

    with Vendor(respond) as vendor:
        chat = await chatting(vendor.model(name))
        reply = await chat.send("Two.", files=[bad, photos[0], File(b"POISON", name="a.txt")])
        assert ["'bad.png'" in warning for warning in reply.warnings] == [False, True]
        assert "Could not process image." in reply.warnings[1]
        for count, photo in enumerate(photos[1:], 2):
            before = len(vendor.requests)
            await chat.send("Another.", files=[photo])
            assert files_in(vendor.requests[-1]) == [photo.data for photo in photos[:count][-4:]]
            assert (len(vendor.requests) - before == 1) == (count != 5)


async def test_files_that_are_too_large_go_and_the_text_stays(chatting):
    large = [File(PDF.data + bytes([n]) * 30_000, name=f"{n}.pdf") for n in range(2)]
    huge = File(PDF.data + bytes(90_000), name="huge.pdf")
    with Vendor(lambda r: Failure(413, "Too large.") if len(r.raw) > 60_000 else Reply("Fine.")) as vendor:
        chat = await chatting(vendor.model("anthropic"))
        for n in range(3):
            await chat.send(f"Fact {n}.")
        await chat.send("Both.", files=large)
        assert "'huge.pdf'" in (await chat.send("Huge.", files=[huge])).warnings[0]
        with pytest.raises(RunFailed, match="Too large"):
            await chat.send("Long. " * 20_000)
        request = await next_request(chat, vendor)
    assert files_in(request) == [large[1].data]
    assert all(fact in text_of(request) for fact in ("Fact 0.", "Fact 1.", "Fact 2.", "Both.", "Huge."))


@pytest.mark.parametrize("fault", [Failure(400, "Unknown parameter."), Failure(401), Overflow()])
async def test_a_fault_of_the_agents_own_costs_nothing_that_the_chat_knows(chatting, fault):
    broken = []
    with Vendor(lambda request: fault if broken else Reply("Fine.")) as vendor:
        chat = await chatting(vendor.model("openai"), Till().tool)
        for n in range(3):
            await chat.send(f"Fact {n}.")
        broken.append(True)
        with pytest.raises(RunFailed):
            await chat.send("Hello?")
        broken.clear()
        assert text_of(await next_request(chat, vendor)).count("Fact") == 3


@pytest.mark.slow
async def test_calls_that_a_server_will_not_take_back_fail_only_their_own_message(chatting):
    def respond(request):
        if any(said.role == "tool" for said in request.messages):
            return Failure(400, "Unknown role: tool.")
        return (
            Reply(calls=[Call("pay", {"order": "A", "cents": 1})])
            if text_of(request) == "Pay." and not till.paid
            else Reply("Fine.")
        )

    with Vendor(respond) as vendor:
        chat = await chatting(vendor.model("chat"), (till := Till()).tool)
        with pytest.raises(RunFailed, match="Unknown role"):
            await chat.send("Pay.")
        assert (await chat.send("Well?")).text == "Fine."
        assert "pay succeeded" in text_of(await next_request(chat, vendor))


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["a file", "the size", "an outage"])
async def test_a_bare_500_that_only_the_input_explains_ends_in_seconds(chatting, cause):
    def respond(request):
        fails = {"a file": files_in(request), "the size": len(request.raw) > 8_000}
        return Failure(500) if fails.get(cause, len(vendor.requests) <= 5) else Reply("Fine.")

    history = [{"role": role, "content": "Fact. " * 100} for role in ("user", "assistant") * 7]
    with Vendor(respond) as vendor:
        chat = await chatting(vendor.model("chat"), history=history)
        reply = await chat.send("Look.", files=[picture()])
    assert (reply.text, bool(reply.warnings), reply.compacted) == (
        "Fine.",
        cause == "a file",
        cause == "the size",
    )


async def test_a_fallback_model_gets_the_message_before_anything_is_dropped(chatting):
    with Vendor(lambda r: filtering(r) if r.vendor == "openai" else Reply("I can.")) as vendor:
        chat = await chatting([vendor.model("openai"), vendor.model("google")])
        reply = await chat.send("POISON")
    assert (reply.text, reply.warnings, len(vendor.requests)) == ("I can.", None, 2)
