import pytest


@pytest.fixture
def temporal_address(env, server):
    """The suite's server, in place of a second one for the kit's own `harness`."""
    return server.address
