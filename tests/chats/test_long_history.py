import pytest

from tests.support.agents import scripted
from tests.support.waiting import story
from toolbridge import connect
from toolbridge.client.reading.execution import Execution
from toolbridge.workflows.run import continuation


@pytest.fixture
def replayed(monkeypatch):
    executions, replay = [], Execution.replay
    monkeypatch.setattr(Execution, "replay", lambda self: executions.append(self) or replay(self))
    return executions


@pytest.fixture
def long_chat(client, serve):
    async def talk():
        await serve(scripted(lambda messages: "Hello."))
        chat = client.chat("agent")
        for number in range(12):
            await chat.send(f"Message {number}.")
        return chat

    return talk


@pytest.mark.hasty
async def test_a_new_reader_of_a_long_chat_replays_nothing_and_reads_what_a_replay_gives(
    long_chat, replayed, monkeypatch
):
    chat = await long_chat()
    replayed.clear()  # a sender can still be looking at an execution as it closes
    handed_on = await story((await connect()).run(chat.id))
    assert (len(await chat.history()), replayed) == (24, [])

    async def nothing(self, later):
        pass

    monkeypatch.setattr(Execution, "take_events_from", nothing)
    assert await story((await connect()).run(chat.id)) == handed_on
    assert len(replayed) > 1


@pytest.mark.hasty
@pytest.mark.parametrize("limit", ["_EVENT_BYTES", "_PACKED_EVENT_BYTES"])
async def test_an_execution_with_too_much_to_hand_on_is_replayed_once(
    long_chat, replayed, monkeypatch, limit
):
    monkeypatch.setattr(continuation, limit, 100)
    chat = await long_chat()
    first = await chat.history()
    assert (len(first), bool(replayed)) == (24, True)
    replayed.clear()
    assert (await chat.history(), replayed) == (first, [])
