"""The Audit page and the command say what is kept by what the workers do, whatever their own store."""

from tests.cli.invoking import cli
from tests.support.agents import Till, scripted
from tests.support.waiting import eventually
from toolbridge import connect
from toolbridge.store.objects import fingerprint
from toolbridge.temporal.presence import announcing, offered
from toolbridge.worker import serve

EVERY_CALL = "archive every call"


async def told(client, http, stores):
    async def all_are_up():
        return len(await offered(client.temporal, client.settings.task_queue, "store")) == stores

    await eventually(all_are_up)
    return (await http("viewer-3").get("/audit")).text


async def test_each_kind_of_worker_is_reported(store, client, http, env):
    assert "No worker is up" in await told(client, http, 0)
    temporal, queue = client.temporal, client.settings.task_queue
    async with announcing(temporal, queue, store=[fingerprint(store.as_uri())]):
        assert EVERY_CALL in await told(client, http, 1)
        async with announcing(temporal, queue, store=[fingerprint("s3://other")]):
            assert "have another TOOLBRIDGE_STORE" in await told(client, http, 2)
        (bare := await connect()).settings.store = None
        async with serve(bare, [scripted([], Till().tool)]):
            page, printed = await told(client, http, 3), (await cli("audit")).stderr
    assert ["their calls are not being archived" in text for text in (page, printed)] == [True, True]
    assert EVERY_CALL not in page


async def test_a_console_with_no_store_offers_no_download(client, http):
    async with announcing(client.temporal, client.settings.task_queue, store=[fingerprint("s3://theirs")]):
        page = await told(client, http, 1)
    assert ("give this process their" in page, "Download CSV" in page, EVERY_CALL in page) == (
        True,
        False,
        False,
    )
    sheet = await http("viewer-3").get("/audit.csv")
    assert (sheet.is_error, "TOOLBRIDGE_STORE is not set" in sheet.text) == (True, True)
