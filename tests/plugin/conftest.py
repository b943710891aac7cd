from tests.telemetry.conftest import collector  # noqa: F401
