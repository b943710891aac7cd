import threading

from tests.support.vendor import Reply, Vendor, in_order
from toolbridge import Agent


async def test_text_is_seen_as_it_is_written_and_a_retry_replaces_it(launch):
    seen = {text: threading.Event() for text in ("Your order is lo", "It has ", "It has shipped")}

    def pieces(*texts):
        for before, text in zip(["", *texts], texts, strict=False):
            yield text.removeprefix(before)
            assert seen[text].wait(60)

    broken, whole = Reply(pieces("Your order is lo"), fault="cut"), Reply(pieces("It has ", "It has shipped"))
    with Vendor(in_order(broken, whole)) as vendor:
        run = await launch(Agent("agent", vendor.model("openai")))
        told = []
        async for event in run.events():
            told.append(event.text if event.kind == "text" else event.kind)
            if event.kind == "text":
                seen[event.text].set()
    told = [item for item in told if item != "stalled"]
    assert told == ["message", "Your order is lo", "retry", "It has ", "It has shipped", "turn", "answer"]
    stored = b"".join(event.SerializeToString() for event in (await run.handle.fetch_history()).events)
    assert b"Your order is lo" not in stored
    assert b'"It has "' not in stored
