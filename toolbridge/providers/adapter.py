"""What all wire formats share: an agent's instructions and tools on the way out, and its calls back."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, Protocol

from pydantic_core import PydanticSerializationError, to_json

from toolbridge.records.base import digest
from toolbridge.records.limits import ARGUMENT_DEPTH
from toolbridge.records.messages import Native
from toolbridge.records.text import well_formed

from .base import Brief, Completion, WireCall
from .endpoint import Endpoint
from .history import History, Turn, is_blank
from .reply import Reply
from .schemas.export import export
from .schemas.nulls import without_padding
from .tool_names import ToolNames
from .wire_json import Json, is_plain, merged, parse_arguments

BINDING_CHARS = 24
_cached_export = lru_cache(maxsize=4096)(export)  # briefs that differ still share most of their tools


class Transport(Protocol):
    """Authentication, HTTP and event framing."""

    def send(self, body: Json, reply: Reply) -> AsyncGenerator[Any, None]:
        """The events of a stream, or else the one whole reply."""
        ...

    async def close(self) -> None: ...


class Adapter(ABC):
    """One brief in one wire format. It serves many requests at once."""

    native_holds_calls: ClassVar[bool] = True
    results_hold_files = True

    def __init__(self, endpoint: Endpoint, brief: Brief) -> None:
        self.endpoint = endpoint
        self.brief = brief
        self.instructions = "" if is_blank(brief.instructions) else brief.instructions
        self.names = ToolNames(tool.name for tool in brief.tools)
        self.exports = [(tool, _cached_export(tool, endpoint.vendor)) for tool in brief.tools]
        self._padded = {tool.name: tool.schema for tool, exported in self.exports if exported.pads_with_nulls}
        tools = [(tool.name, tool.description, form.schema, form.strict) for tool, form in self.exports]
        # As text, because the order of a schema's keys is part of what a vendor signs.
        setup = (endpoint.vendor, endpoint.url, endpoint.model_id, self.instructions, repr(tools))
        self.binding = digest(*setup)[:BINDING_CHARS]

    @staticmethod
    @abstractmethod
    def connect(endpoint: Endpoint) -> Transport:
        """What sends this format's requests."""

    @abstractmethod
    def request(self, history: History, tool_choice: str, reply: Reply) -> Json:
        """The request's body."""

    @abstractmethod
    async def read(self, events: AsyncGenerator[Any, None], reply: Reply) -> None:
        """Fill in the reply. Read to the very end, or the connection cannot be used again."""

    async def exchange(self, transport: Transport, history: History, tool_choice: str, reply: Reply) -> None:
        """Get one turn. That is one request, unless the format has a reason for more."""
        await self.send(transport, self.request(history, tool_choice, reply), reply)

    async def send(self, transport: Transport, body: Json, reply: Reply) -> None:
        reply.closed = False
        async with aclosing(transport.send(body, reply)) as events:
            await self.read(events, reply)

    def with_extra(self, body: Json) -> Json:
        return merged({key: value for key, value in body.items() if value is not None}, self.endpoint.extra)

    def declarations(self, schema_field: str) -> list[tuple[Json, bool]]:
        """Each tool's name, description and schema, and whether it is strict."""
        return [
            (
                {
                    "name": self.names.wire(tool.name),
                    "description": tool.description,
                    schema_field: form.schema,
                },
                form.strict,
            )
            for tool, form in self.exports
        ]

    def wire_calls(self, turn: Turn, ids: list[str]) -> list[tuple[str, str, str]]:
        """The ID, name and arguments under which each of a turn's calls goes back."""
        calls = zip(ids, turn.message.calls, strict=True)
        return [(call_id, self.names.wire(call.name), call.arguments) for call_id, call in calls]

    def completion(self, reply: Reply) -> Completion:
        finished = reply.stop == "done"  # the arguments of an unfinished call can still pass validation
        return Completion(
            text=well_formed(reply.text),
            calls=tuple(map(self._declared, reply.calls)) if finished else (),
            stop=reply.stop,
            usage=reply.usage,
            native=self._native(reply) if finished else None,
            hour_cache_write_tokens=reply.hour_cache_write_tokens,
        )

    def _declared(self, call: WireCall) -> WireCall:
        name = self.names.declared(call.name)
        schema = self._padded.get(name)
        arguments = without_padding(call.arguments, schema) if schema else call.arguments
        return replace(call, name=name, arguments=arguments)

    def _native(self, reply: Reply) -> Native | None:
        """Keep the vendor's form of a turn only if the vendor would take it back."""
        if reply.native is None or not is_plain(reply.native, 2 * ARGUMENT_DEPTH):
            return None
        if self.native_holds_calls and not all(map(self._is_legal, reply.calls)):
            return None
        try:
            return Native(binding=reply.binding, data=to_json(reply.native).decode())
        except PydanticSerializationError:  # a lone surrogate
            return None

    def _is_legal(self, call: WireCall) -> bool:
        same_name = self.names.wire(self.names.declared(call.name)) == call.name
        return same_name and parse_arguments(call.arguments) is not None
