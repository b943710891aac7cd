"""A vendor's reply, as far as it has been read."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from toolbridge.records.text import well_formed
from toolbridge.records.usage import Usage

from .base import ModelError, WireCall
from .endpoint import CREDENTIAL_HEADERS
from .wire_json import argument_text

Stop = Literal["done", "refused", "truncated"]
# Stop reasons that tell of trouble at the server, which waiting may mend.
_OUTAGES = {
    *("error", "failed", "network_error", "timeout", "insufficient_system_resource"),
    *("abort", "aborted", "cancelled"),
}


@dataclass
class Reply:
    on_text: Callable[[str], None]
    binding: str
    text: str = ""
    calls: list[WireCall] = field(default_factory=list)
    """Under their names on the wire."""
    stop: Stop = "done"
    native: Any = None
    usage: Usage | None = None
    """Set only from final counts: part of a bill would pass for all of it."""
    hour_cache_write_tokens: int = 0
    heard_at: float = field(default_factory=time.monotonic)
    closed: bool = False
    """The server marked the end: the reply came whole, or its stream said `[DONE]`."""
    recognised: bool = False
    """Some event was of the format that was asked for."""
    last_read: bytes = b""
    """The latest event, to quote if it cannot be understood."""
    credentials: list[str] = field(default_factory=list, repr=False)
    """What the request was sent with, to remove from an error. A cloud's client makes its own tokens."""

    def note_credentials(self, headers: Mapping[str, str]) -> None:
        self.credentials += [value for name, value in headers.items() if name.lower() in CREDENTIAL_HEADERS]

    def show(self, piece: str | None) -> None:
        if piece:
            self.on_text(well_formed(piece))

    def add_call(self, wire_id: object, name: str | None, arguments: object) -> None:
        wire_id = well_formed(wire_id) if isinstance(wire_id, str) else ""
        self.calls.append(WireCall(wire_id, well_formed(name or ""), argument_text(arguments)))

    def stop_for(self, reason: str | None, meanings: Mapping[str, Stop]) -> None:
        """Only a stop reason that we know makes a turn."""
        if not reason:
            raise self.unfinished()
        if reason not in meanings:
            problem = f"the turn failed with stop reason {reason}"
            raise ModelError(problem, "transient", billed=True, persistent=reason not in _OUTAGES)
        self.stop = meanings[reason]
        if reason in ("tool_calls", "tool_use") and not self.calls:
            raise self.unreadable("it stopped for tool calls but holds none")

    def unfinished(self) -> ModelError:
        """An outage can cut a stream. It cannot end one properly, or fill it with foreign events."""
        foreign = self.last_read and not self.recognised
        return self.unreadable("it has no stop reason") if self.closed or foreign else cut_short()

    def unreadable(self, why: str) -> ModelError:
        quoted = self.last_read.decode(errors="replace") or "(nothing)"
        problem = f"the reply is not in the vendor's format ({why}). The server sent: {quoted}"
        return ModelError(problem, "transient", billed=True, persistent=True)


def cut_short() -> ModelError:
    return ModelError("the reply ended before the turn did", "transient", billed=True)


def counted(*, prompt: Any, output: Any, cached: Any = None, written: Any = None) -> Usage | None:
    """Usage from a `prompt` count that includes the cache's part. Counts that make no sense are no usage."""
    cached, written = cached or 0, written or 0
    if not all(type(count) is int and 0 <= count < 10**12 for count in (prompt, output, cached, written)):
        return None
    if not prompt or cached + written > prompt:
        return None
    return Usage(
        input_tokens=prompt - cached - written,
        cached_tokens=cached,
        cache_write_tokens=written,
        output_tokens=output,
    )


def hour_writes(by_lifetime: Mapping[str, Any], written: int) -> int:
    """The part of the cache's writes that Anthropic keeps for an hour."""
    return max(0, min(int(by_lifetime.get("ephemeral_1h_input_tokens") or 0), written))
