import pytest

from tests.support.telemetry import Collector


@pytest.fixture
def collector(env):
    with Collector() as receiving:
        env.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiving.url)
        yield receiving
        receiving.shutdown()
