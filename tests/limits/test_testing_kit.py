from datetime import timedelta

from tests.support.agents import Till
from tests.support.tickets import answer, clerk
from toolbridge import Limit


async def test_a_limit_holds_across_the_runs_of_one_test_and_no_further(harness):
    till = Till(limits=[Limit("day", count=1, window=timedelta(days=1))])
    for _ in range(2):
        async with harness.chat(clerk(till.tool)) as chat:
            await chat.send('{"tool": "pay", "order": "A", "cents": 5}')
            assert "limit" in await answer(chat.client, "B")
    assert till.paid == [("A", 5)] * 2
