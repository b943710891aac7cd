"""The pytest plugin."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .harness import Harness


@pytest.fixture(scope="session")
def temporal_address() -> Iterator[str]:
    """The server that Temporal's settings name, or else a dev server for this session."""
    from .sandbox import temporal

    with temporal() as server:
        yield server.address


@pytest.fixture
def harness(temporal_address: str) -> "Harness":
    """Runs agents on queues of their own."""
    from .harness import Harness

    return Harness(temporal_address)
