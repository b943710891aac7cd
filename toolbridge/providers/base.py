"""What the loop asks of a model, and what it gets back."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, Protocol

from toolbridge.records.messages import Message, Native
from toolbridge.records.usage import Usage


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    schema: dict[str, Any] = field(hash=False)
    strict: bool = False


@dataclass(frozen=True)
class Brief:
    """What a model is told besides the conversation. A provider translates equal briefs only once."""

    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    parallel_calls: bool = True


@dataclass(frozen=True)
class Prompt:
    messages: Sequence[Message]
    brief: Brief
    tool_choice: str = "auto"
    """`auto`, `none`, `required` or a tool's name."""
    step: int = 1
    """The number of this turn in the whole run."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """What to send for each of the messages' files, by its digest."""
    summary_chars: int | None = None
    """Set if this asks for a summary of its first message, of about this length. That is no step."""


@dataclass(frozen=True)
class WireCall:
    wire_id: str
    name: str
    """The name that the tool was declared with, whatever it is on the wire."""
    arguments: str


@dataclass(frozen=True)
class Completion:
    text: str = ""
    calls: tuple[WireCall, ...] = ()
    stop: Literal["done", "refused", "truncated"] = "done"
    usage: Usage | None = None
    native: Native | None = None
    hour_cache_write_tokens: int = 0
    """The part of `usage.cache_write_tokens` that is kept for an hour, at a higher price."""


class ModelError(Exception):
    """A request that gave no turn. The message is fit for history: it holds no key."""

    def __init__(
        self,
        message: str,
        kind: Literal["transient", "final", "overflow"],
        *,
        retry_after: timedelta | None = None,
        throttled: bool = False,
        persistent: bool = False,
        rejected: bool = False,
        vague: bool = False,
        billed: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.throttled = throttled  # the vendor wants fewer requests from this account
        self.persistent = persistent  # no outage, so only a few more tries are worth making
        self.rejected = rejected  # final, and perhaps only for something that the conversation holds
        self.vague = (
            vague  # it reads as an outage, but some servers say the same of input that they cannot take
        )
        self.billed = billed or usage is not None  # the vendor may have charged for it
        self.usage = usage


class Provider(Protocol):
    """One model, ready for requests."""

    account: Hashable
    """Equal for providers that share a rate limit."""

    async def complete(self, prompt: Prompt, on_text: Callable[[str], None]) -> Completion:
        """Make one request, passing each piece of streamed text to `on_text`. Raises `ModelError`."""
        ...

    async def close(self) -> None: ...
