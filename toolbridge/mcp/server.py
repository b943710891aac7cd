"""Keeping a working connection to one MCP server."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from .statuses import HttpFailure, raise_for_status

logger = logging.getLogger(__name__)

_PAUSES = (0, 0, 1, 3)  # before each try; the first two are the open connection and a fresh one


class Server:
    """Connects on first use, and stays connected until the last `async with` on it ends."""

    def __init__(
        self, address: str | Sequence[str], env: Mapping[str, str] | None, headers: Mapping[str, str] | None
    ) -> None:
        if isinstance(address, str):
            url = httpx2.URL(address)
            if url.scheme not in ("http", "https"):
                raise ValueError('An MCP server is a URL, or a command as a list: ["python", "server.py"].')
            if env is not None:
                raise ValueError("env is for an MCP server that is a command; a URL takes headers.")
            self.name = url.netloc.decode()  # the rest of a URL or a command can hold a secret
        else:
            if not address:
                raise ValueError("The MCP server's command is empty.")
            if headers is not None:
                raise ValueError("headers are for an MCP server at a URL; a command takes env.")
            self.name = Path(address[0]).name
        self._address, self._env, self._headers = address, dict(env or {}), dict(headers or {})
        self._holders = 0
        self._current: _Connection | None = None
        self._open: set[_Connection] = set()

    async def __aenter__(self) -> Self:
        self._holders += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        self._holders -= 1
        if not self._holders:
            closing, self._open, self._current = self._open, set(), None
            for connection in closing:
                connection.close()
            await asyncio.gather(*(connection.task for connection in closing))

    async def list_tools(self, seconds: float) -> list[types.Tool]:
        async with self.reached(seconds, _PAUSES[:1]) as client, asyncio.timeout(seconds):
            page = await client.list_tools()
            tools = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
            return tools

    @asynccontextmanager
    async def reached(self, seconds: float, pauses: Sequence[float] = _PAUSES) -> AsyncIterator[Client]:
        """A client that has just been answered. `Unreached` means that the block never began."""
        async with self:
            connection, client = await self._reach(seconds, pauses)
            try:
                yield client
            finally:
                self._release(connection)

    async def _reach(self, seconds: float, pauses: Sequence[float]) -> "tuple[_Connection, Client]":
        fault = "it did not answer in time"
        try:
            async with asyncio.timeout(seconds):
                for pause in pauses:
                    await asyncio.sleep(pause)
                    try:
                        return await self._probe()
                    except Exception as error:
                        if (failure := HttpFailure.behind(error)) and failure.unauthorised:
                            raise Unauthorised(self.name, failure) from None
                        fault = _describe(error)
                        logger.warning("The MCP server %s does not answer: %s", self.name, fault)
        except TimeoutError:
            pass
        raise Unreached(f"The MCP server {self.name} could not be reached: {fault}.")

    async def _probe(self) -> "tuple[_Connection, Client]":
        """Without this round trip, a server that died while idle would put the next call in doubt."""
        if self._current is None:
            self._open = {connection for connection in self._open if not connection.task.done()}
            self._current = _Connection(self)
            self._open.add(self._current)
        connection = self._current
        connection.users += 1
        try:
            client = await connection.client()
            await client.list_tools()  # the protocol no longer has a ping
        except BaseException:
            if self._current is connection:
                self._current = None
            self._release(connection)
            raise
        return connection, client

    def _release(self, connection: "_Connection") -> None:
        """One that was replaced stays open for the calls that it still carries."""
        connection.users -= 1
        if not connection.users and connection is not self._current:
            connection.close()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        # No check of a result against its schema: by then the effect has happened.
        if isinstance(self._address, str):
            hooks = {"response": [raise_for_status]}
            async with httpx2.AsyncClient(headers=self._headers, timeout=None, event_hooks=hooks) as http:
                transport = streamable_http_client(
                    self._address, http_client=http, keep_open_on_network_error=True
                )
                async with Client(transport, cache=None, validate_tool_results=False) as client:
                    yield client
        else:
            command, *args = map(str, self._address)
            process = StdioServerParameters(command=command, args=args, env=self._env)
            async with Client(process, cache=None, validate_tool_results=False) as client:
                yield client


class Unreached(Exception):
    """No call ran."""


class Unauthorised(Unreached):
    """The server turned the request away before it ran anything."""

    def __init__(self, server: str, failure: HttpFailure) -> None:
        super().__init__(f"The MCP server {server} refused the credentials in `headers` ({failure}).")


class _Connection:
    """Held by a task of its own, since the SDK must leave a connection in the task that entered it."""

    def __init__(self, server: Server) -> None:
        self.users = 0
        self._client: Client | None = None
        self._error: Exception = ConnectionError("it was closed")
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        # An empty context, or the first call's activity and span would live as long as the connection.
        self.task = asyncio.create_task(self._hold(server), context=contextvars.Context())

    async def _hold(self, server: Server) -> None:
        try:
            with self._scope:
                async with server.connect() as self._client:
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._error = error
        finally:
            self._client = None
            self._settled.set()

    async def client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise self._error
        return self._client

    def close(self) -> None:
        self._scope.cancel()  # unlike the task's own `cancel`, it lets the SDK finish stopping a process


def _describe(error: BaseException) -> str:
    """An HTTP library's message can quote a header, so it is left out."""
    if failure := HttpFailure.behind(error):
        return str(failure)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) if isinstance(error, MCPError | OSError) else type(error).__name__
