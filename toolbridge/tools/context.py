"""What tools and hooks are told, and what they can say back besides a result."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from typing import Any, Final, Generic, cast

from typing_extensions import TypeVar

from .options import require_duration

Deps = TypeVar("Deps", default=Any, covariant=True)


@dataclass(frozen=True, kw_only=True)
class RunContext(Generic[Deps]):
    """Passed to the hooks of an agent. `RunContext[Shop]` says that `deps` is a `Shop`."""

    workflow_id: str = ""
    context: Mapping[str, Any] = field(default_factory=dict)
    """Set by whoever started the run. The model can neither see nor change it."""
    deps: Deps = field(default=cast(Any, None), repr=False)
    """What the agent's `deps` opened in this process."""
    started_by: str | None = None
    prompt: str = ""
    """The user's latest message, as the `message` guard left it."""
    tenant: str | None = None


@dataclass(frozen=True)
class RunFile:
    """A file that the run was sent, or that one of its tools returned."""

    name: str
    media_type: str
    size: int
    read_async: Callable[[], Coroutine[Any, Any, bytes]] = field(repr=False)
    _loop: asyncio.AbstractEventLoop = field(repr=False)

    def read(self) -> bytes:
        """For a sync tool, which runs in a thread."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run_coroutine_threadsafe(self.read_async(), self._loop).result()
        raise RuntimeError("In an async tool, write `await file.read_async()`.")


@dataclass(frozen=True, kw_only=True)
class ToolContext(RunContext[Deps]):
    """Passed to the hooks of a call, and to a tool that has a parameter of this type."""

    idempotency_key: str
    """The same for every attempt at this call; with `key=`, the same for that key in every run."""
    call_id: str = ""
    attempt: int = 1
    approved_by: tuple[str, ...] = ()
    files: tuple[RunFile, ...] = ()
    """The run's latest files, the oldest first."""
    earlier: Mapping[str, Any] = field(default_factory=dict)
    """In a saga, the whole result of each earlier step, by its name."""


class ToolError(Exception):
    """This attempt did nothing. The model reads the message, so say how to mend the call."""


@dataclass(frozen=True)
class Pending:
    """Returned by a tool whose result comes later, by `run.complete`. `note` says what it waits for."""

    note: str
    timeout: timedelta = timedelta(hours=24)

    def __post_init__(self) -> None:
        require_duration("Pending's timeout", self.timeout)


class NotHappened(Enum):
    NOT_HAPPENED = "NOT_HAPPENED"


NOT_HAPPENED: Final = NotHappened.NOT_HAPPENED
"""What `reconcile` returns when the outside system has no trace of the effect."""
