import os
import sys
from contextlib import ExitStack, closing
from unittest import mock

import pytest

from tests.cli.terminal import Terminal


@pytest.fixture(autouse=True)
def own_process_state():
    """Commands load `.env` and import apps, which in this process would outlast the test."""
    with mock.patch.dict(os.environ), mock.patch.object(sys, "path", [*sys.path]):
        yield


@pytest.fixture
def terminal(env):
    with ExitStack() as opened:
        yield lambda *words, **options: opened.enter_context(closing(Terminal(*words, **options)))


@pytest.fixture
def no_server(env):
    """As on a new user's machine, so that a command starts a server of its own."""
    for name in ("TEMPORAL_ADDRESS", "TOOLBRIDGE_UI_URL", "TOOLBRIDGE_TASK_QUEUE", "TOOLBRIDGE_QUEUE_PREFIX"):
        env.delenv(name)
    env.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
    return env
