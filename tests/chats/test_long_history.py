import pytest

from tests.support.agents import scripted
from toolbridge.client.reading.execution import Execution


@pytest.mark.hasty
async def test_an_execution_that_has_closed_is_replayed_once(client, serve, monkeypatch):
    await serve(scripted(lambda messages: "Hello."))
    chat, replayed = client.chat("agent"), []
    for number in range(8):
        await chat.send(f"Message {number}.")

    async def replay(execution, replay=Execution.replay):
        replayed.append(execution)
        return await replay(execution)

    monkeypatch.setattr(Execution, "replay", replay)
    first = await chat.history()
    assert (len(first), bool(replayed)) == (16, True)
    replayed.clear()
    assert (await chat.history(), replayed) == (first, [])
