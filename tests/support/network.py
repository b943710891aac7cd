"""A TCP relay on loopback that can be cut, to stand between one worker and Temporal."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Relay:
    """While it is cut, nothing passes and no connection closes, as when packets are lost."""

    def __init__(self, target):
        self._host, self._port = target.split(":")
        self._whole = asyncio.Event()
        self._whole.set()
        self._connections = set()

    def cut(self):
        self._whole.clear()

    def mend(self):
        self._whole.set()

    @asynccontextmanager
    async def listening(self):
        server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield self
        finally:
            server.close()
            for connection in self._connections:
                connection.cancel()

    async def _connect(self, reader, writer):
        self._connections.add(asyncio.current_task())
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(self._host, self._port)
            await asyncio.gather(self._pass(reader, far_writer), self._pass(far_reader, writer))
        writer.close()
        self._connections.discard(asyncio.current_task())

    async def _pass(self, reader, writer):
        try:
            while data := await reader.read(65536):
                await self._whole.wait()
                writer.write(data)
                await writer.drain()
        finally:
            writer.close()
