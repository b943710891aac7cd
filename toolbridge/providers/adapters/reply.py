"""A vendor's reply, as far as it has been read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from toolbridge.records.text import well_formed
from toolbridge.records.usage import Usage

from ..base import ModelError, WireCall
from ..wire_json import argument_text

Stop = Literal["done", "refused", "truncated"]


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

    def show(self, piece: str | None) -> None:
        if piece:
            self.on_text(well_formed(piece))

    def add_call(self, wire_id: object, name: str | None, arguments: object) -> None:
        wire_id = well_formed(wire_id) if isinstance(wire_id, str) else ""
        self.calls.append(WireCall(wire_id, well_formed(name or ""), argument_text(arguments)))

    def stop_for(self, reason: str | None, meanings: Mapping[str, Stop]) -> None:
        """Only a stop reason that we know makes a turn."""
        if not reason:
            raise cut_short()
        if reason not in meanings:
            raise ModelError(f"the turn failed with stop reason {reason}", "transient", billed=True)
        self.stop = meanings[reason]
        if reason in ("tool_calls", "tool_use") and not self.calls:
            raise ModelError("the turn stopped for tool calls but holds none", "transient", billed=True)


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
