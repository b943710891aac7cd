import os
import uuid
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest
from temporalio.service import RPCError

from tests.support.histories import save_histories
from toolbridge import connect
from toolbridge.devserver import DevServer
from toolbridge.worker import serve as serve_agents

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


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
    with DevServer() as running:
        yield running


@pytest.fixture(scope="session")
def hasty_server():
    """Suggests continue-as-new after a few turns, and not after 4,096 events."""
    with DevServer(config={"limit.historyCount.suggestContinueAsNew": "50"}) as running:
        yield running


@pytest.fixture
def env(request, tmp_path, monkeypatch):
    """An empty working directory and queues of the test's own, for it and for its subprocesses."""
    server = request.getfixturevalue("hasty_server" if request.node.get_closest_marker("hasty") else "server")
    for name in os.environ.copy():
        if name.startswith(("TOOLBRIDGE_", "TEMPORAL_", "DESK_", "OTEL_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    queue = f"q{uuid.uuid4().hex[:8]}"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    monkeypatch.setenv("TOOLBRIDGE_UI_URL", server.ui_url)
    monkeypatch.setenv("TOOLBRIDGE_TASK_QUEUE", queue)
    monkeypatch.setenv("TOOLBRIDGE_QUEUE_PREFIX", f"{queue}-")
    monkeypatch.setenv("DESK_DATABASE", str(tmp_path / "desk.sqlite"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return monkeypatch


@pytest.fixture
async def client(env, request):
    connected = await connect()
    yield connected
    if os.environ.get("SAVE_HISTORIES") and request.node.get_closest_marker("history"):
        await save_histories(connected, request.node.name)
    # The inbox spans the namespace, so a test leaves nothing in it.
    async for run in connected.temporal.list_workflows("ExecutionStatus = 'Running'"):
        with suppress(RPCError):
            await connected.temporal.get_workflow_handle(run.id).terminate()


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
