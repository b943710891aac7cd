"""Running the console inside someone else's event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import uvicorn

from toolbridge.client.client import Client
from toolbridge.errors import ToolbridgeError
from toolbridge.reviewers.reader import Reader
from toolbridge.reviewers.settings import ConsoleSettings
from toolbridge.settings import read_settings

from .app import build_app
from .auth.access import Access
from .site import Site


@dataclass(frozen=True)
class Console:
    url: str
    sign_in_url: str | None
    """Signs `dev_reviewer` in, for as long as this console runs."""


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # Signals are left to the program that runs the console.
        yield


@asynccontextmanager
async def serve_console(
    client: Client,
    *,
    port: int,
    host: str = "127.0.0.1",
    agents: Sequence[str] = (),
    dev_reviewer: str | None = None,
) -> AsyncIterator[Console]:
    """Serve while the block runs. Port 0 takes a free one; `agents` are offered on the start page."""
    settings = read_settings(ConsoleSettings)
    site = Site(client, Reader(client), Access(settings, dev_reviewer), agents)
    name = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    config = uvicorn.Config(
        build_app(site, [name, *settings.hosts]),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # the sign-in link holds a token
        proxy_headers=False,  # the proxy is known by the address that connects, not by one that it reports
        server_header=False,
        timeout_graceful_shutdown=10,
    )
    with _listen(host, port) as listener:
        url = f"http://{name}:{listener.getsockname()[1]}"
        token = site.access.dev_token
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield Console(url, token and f"{url}/sign-in?token={token}")
        finally:
            site.stopping.set()
            server.should_exit = True
            await serving
            site.reader.close()


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ToolbridgeError(f"The console cannot listen on port {port} of {host}: {error}.") from None
