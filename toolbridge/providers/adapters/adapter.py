"""What all adapters do around one request."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, ClassVar, Protocol

import httpx2
from pydantic_core import PydanticSerializationError, to_json

from toolbridge.records.base import digest
from toolbridge.records.limits import ARGUMENT_DEPTH
from toolbridge.records.messages import Native
from toolbridge.records.text import well_formed

from ..base import Brief, Completion, ModelError, Prompt, WireCall
from ..endpoint import Endpoint
from ..failures import VendorError, fit_for_history
from ..history import History, Turn, arrange, is_blank
from ..names import ToolNames
from ..schemas.export import export
from ..schemas.nulls import without_padding
from ..wire_json import Json, is_plain, merged, parse_arguments
from .reply import Reply

BINDING_CHARS = 24
# What reading a reply of the wrong shape raises.
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class Transport(Protocol):
    """A vendor's SDK, used for authentication, HTTP and event framing."""

    def send(self, body: Json) -> AsyncGenerator[Any, None]:
        """The events of a stream, or else the one whole reply. Raises `VendorError` or an I/O error."""
        ...

    async def close(self) -> None: ...


class Adapter(ABC):
    native_holds_calls: ClassVar[bool] = True

    def __init__(self, endpoint: Endpoint, brief: Brief, transport: Transport) -> None:
        self.endpoint = endpoint
        self.brief = brief
        self.transport = transport
        self.instructions = "" if is_blank(brief.instructions) else brief.instructions
        self.names = ToolNames(tool.name for tool in brief.tools)
        self.exports = [(tool, export(tool, endpoint.vendor)) for tool in brief.tools]
        self._padded = {tool.name: tool.schema for tool, exported in self.exports if exported.pads_with_nulls}
        tools = [(tool.name, tool.description, form.schema, form.strict) for tool, form in self.exports]
        # As text, because the order of a schema's keys is part of what a vendor signs.
        setup = (endpoint.vendor, endpoint.url, endpoint.model_id, self.instructions, repr(tools))
        self.binding = digest(*setup)[:BINDING_CHARS]

    @abstractmethod
    def request(self, history: History, tool_choice: str, reply: Reply) -> Json:
        """The request's body."""

    @abstractmethod
    async def read(self, events: AsyncGenerator[Any, None], reply: Reply) -> None:
        """Fill in the reply. Read to the very end, or the connection cannot be used again."""

    async def exchange(self, body: Json, reply: Reply) -> None:
        async with aclosing(self.transport.send(body)) as events:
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

    async def complete(self, prompt: Prompt, on_text: Callable[[str], None]) -> Completion:
        reply = Reply(on_text, self.binding)
        history = arrange(prompt.messages, has_tools=bool(self.brief.tools))
        body = self.request(history, prompt.tool_choice, reply)
        try:
            async with asyncio.timeout(self.endpoint.seconds):
                await self.exchange(body, reply)
            return self._completion(reply)
        except (ModelError, VendorError, httpx2.RequestError, OSError, *_UNREADABLE) as error:
            failure = self._failure(error)
        # Raised out here so that it has no context: the SDK's exception may quote the key.
        raise ModelError(
            fit_for_history(f"{self.endpoint.vendor}:{self.endpoint.model_id}: {failure}", self.endpoint.key),
            failure.kind,
            retry_after=failure.retry_after,
            billed=failure.billed,
            usage=reply.usage,
        )

    async def close(self) -> None:
        await self.transport.close()

    def _failure(self, error: Exception) -> ModelError:
        match error:
            case ModelError():
                return error
            case VendorError():
                return error.classified()
            case httpx2.ConnectError() | httpx2.ConnectTimeout() | httpx2.PoolTimeout():
                return ModelError(f"cannot connect to {self.endpoint.url}: {error!r}", "transient")
            case TimeoutError():
                problem = f"no complete reply in {self.endpoint.seconds:g} s"
            case httpx2.TimeoutException():
                problem = f"the server sent nothing for {self.endpoint.silent_seconds:g} s"
            case httpx2.RequestError() | OSError():
                problem = f"the connection broke: {error!r}"
            case _:
                problem = f"the reply is not in the vendor's format ({type(error).__name__}: {error})"
        return ModelError(problem, "transient", billed=True)

    def _completion(self, reply: Reply) -> Completion:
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
