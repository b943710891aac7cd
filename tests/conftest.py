import asyncio
import gc
import os
import uuid
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from tests.support.encryption import ENCRYPTION_KEY
from tests.support.fleet import Fleet
from tests.support.histories import save_histories
from tests.support.tidying import tidy
from toolbridge import connect
from toolbridge.signing import new_pair
from toolbridge.temporal.devserver import DevServer
from toolbridge.worker import serve as serve_agents

ROOT = Path(__file__).parent.parent
# Each test has new queues, and the usual four partitions of each take a quarter of the server's CPU.
PLAIN = {"matching.numTaskqueueReadPartitions": "1", "matching.numTaskqueueWritePartitions": "1"}
# Temporal deletes a workflow only once its queue has noted the closing, which it does every 30 seconds.
PLAIN |= {
    "history.transferProcessorUpdateAckInterval": '"1s"',
    "history.visibilityProcessorUpdateAckInterval": '"1s"',
}
# Suggests continue-as-new after a few turns, and not after 4,096 events.
HASTY = PLAIN | {"limit.historyCount.suggestContinueAsNew": "50"}


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def pytest_itemcollected(item):
    if {"server", "hasty_server", "marked_server", "temporal_address"} & set(item.fixturenames):
        item.add_marker("server")


def pytest_configure():
    gc.set_threshold(20_000)


def pytest_collection_finish():
    """Searching every test and SDK for garbage takes seconds, which Temporal's SDK reports as a deadlock."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", report.longrepr[-1]
    return report


@pytest.fixture(scope="session")
def corpus():
    path = ROOT.parent / "shared" / "corpus"
    if not path.is_dir():
        pytest.skip("../shared/corpus is not beside the checkout")
    return path


@pytest.fixture(scope="session")
def server():
    with DevServer(config=PLAIN) as running:
        yield running


@pytest.fixture(scope="session")
def hasty_server():
    with DevServer(config=HASTY) as running:
        yield running


@pytest.fixture
def marked_server(request):
    """The server that the test's marks ask for."""
    hasty = request.node.get_closest_marker("hasty")
    if request.node.get_closest_marker("own_server"):
        with DevServer(config=HASTY if hasty else PLAIN) as running:
            yield running
    else:
        yield (shared := request.getfixturevalue("hasty_server" if hasty else "server"))
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as aside:  # the test's loop stays current
            aside.run(tidy(shared.address))


@pytest.fixture
def env(marked_server, tmp_path, monkeypatch):
    """An empty working directory and queues of the test's own, for it and for its subprocesses."""
    for name in os.environ.copy():
        if name.startswith(("TOOLBRIDGE_", "TEMPORAL_", "DESK_", "OTEL_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    queue = f"q{uuid.uuid4().hex[:8]}"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEMPORAL_ADDRESS", marked_server.address)
    monkeypatch.setenv("TOOLBRIDGE_UI_URL", marked_server.ui_url)
    monkeypatch.setenv("TOOLBRIDGE_TASK_QUEUE", queue)
    monkeypatch.setenv("TOOLBRIDGE_QUEUE_PREFIX", f"{queue}-")
    monkeypatch.setenv("DESK_DATABASE", str(tmp_path / "desk.sqlite"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return monkeypatch


@pytest.fixture
def fleet(env, tmp_path):
    with Fleet(tmp_path) as running:
        yield running


@pytest.fixture
def store(env, tmp_path):
    """A folder as TOOLBRIDGE_STORE. Name it before `client`, or use it by a mark."""
    env.setenv("TOOLBRIDGE_STORE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
async def client(env, request):
    connected = await connect()
    yield connected
    if os.environ.get("SAVE_HISTORIES") and request.node.get_closest_marker("history"):
        await save_histories(connected, request.node.name)


@pytest.fixture
async def serve(client):
    """`await serve(agent)` runs a worker in this process until the test ends."""
    async with AsyncExitStack() as workers:

        async def start(*agents, queues=()):
            await workers.enter_async_context(serve_agents(await connect(), agents, queues))

        yield start


@pytest.fixture
def launch(client, serve):
    """`await launch(agent)` serves the agent and starts a run of it."""

    async def start(agent, prompt="Go.", **options):
        await serve(agent)
        return await client.start(agent.name, prompt, **options)

    return start


@pytest.fixture
def encryption(env):
    """Every payload is encrypted. Name it before `client`, or use it by a mark."""
    env.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", ENCRYPTION_KEY)


@pytest.fixture
def signing(env):
    """Every client signs, and every worker wants it. Name it before `client`, or use it by a mark."""
    private, public = new_pair()
    env.setenv("TOOLBRIDGE_SIGNING_KEY", private)
    env.setenv("TOOLBRIDGE_TRUSTED_KEYS", public)
    return public
