"""Temporal's RPC errors, in words that say what to do."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.errors import NoSuchRun, ToolbridgeError, Unreachable

_NO_ANSWER = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
)


def unreachable(address: str) -> Unreachable:
    return Unreachable(
        f"Temporal does not answer at {address}. Start it with `toolbridge dev`, or set TEMPORAL_ADDRESS."
    )


@contextmanager
def explained(temporal: Client, run_id: str | None = None) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status in _NO_ANSWER:
            raise unreachable(temporal.service_client.config.target_host) from error
        if error.status is RPCStatusCode.NOT_FOUND and run_id and not error.message.startswith("Namespace"):
            raise NoSuchRun(f"There is no run {run_id!r}. `toolbridge list` shows recent ones.") from None
        raise ToolbridgeError(f"Temporal refused: {error.message}") from error
