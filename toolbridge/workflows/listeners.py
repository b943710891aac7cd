"""A way for telemetry to hear of a run's events."""

from collections.abc import Callable
from contextvars import ContextVar

from toolbridge.records.events import Event

Listener = Callable[[str, Event], None]
listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
"""Set by interceptors. Each is given the agent's name and the event, during replay too."""


def tell_listeners(agent: str, event: Event) -> None:
    for listener in listeners.get():
        listener(agent, event)
