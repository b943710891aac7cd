"""Serving agents."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .common import App, reviewer, say, with_client

if TYPE_CHECKING:
    from toolbridge.agent import Agent

DESK = "toolbridge.desk.app"
_STATE = Path(".toolbridge")


def _load(app: str) -> "list[Agent]":
    from toolbridge.app import load_agents, load_env
    from toolbridge.logs import configure_logs
    from toolbridge.settings import load_settings

    load_env()
    configure_logs(load_settings())
    return load_agents(app)


def worker(
    app: App,
    queue: Annotated[list[str] | None, typer.Option(help="Serve only this queue. Repeatable.")] = None,
) -> None:
    """Serve an app's agents and tools. SIGTERM lets effects in flight finish."""
    from toolbridge.worker import serve_until_signalled

    agents = _load(app)
    with_client(lambda client: serve_until_signalled(client, agents, queue or ()))


def dev(
    app: Annotated[str | None, typer.Argument(help="Default: app.py, worker.py or the support desk.")] = None,
    port: Annotated[int, typer.Option(help="The console's port.", min=0, max=65535)] = 8787,
) -> None:
    """Run Temporal, a worker and the console together. State is kept in .toolbridge/."""
    import asyncio

    from filelock import FileLock, Timeout

    from toolbridge.client.client import DEFAULT_ADDRESS, connect
    from toolbridge.console import serve_console
    from toolbridge.devserver import free_port
    from toolbridge.errors import ToolbridgeError
    from toolbridge.testing.sandbox import Server, temporal
    from toolbridge.worker import serve, signalled

    app = app or next((name for name in ("app.py", "worker.py") if Path(name).is_file()), DESK)
    agents = _load(app)
    names = [agent.name for agent in agents]

    async def work(server: Server) -> None:
        client = await connect(server.address)
        client._settings.ui_url = server.ui_url or client._settings.ui_url
        console = serve_console(client, port=free_port(port), agents=names, dev_reviewer=reviewer(None))
        async with serve(client, agents), console as site:
            say(
                ("Agents    ", "bold"),
                ", ".join(f"{a.name} ({a.models[0].vendor})" for a in agents),
                f" from {app}",
            )
            say(("Temporal  ", "bold"), server.address, f", UI at {server.ui_url}" if server.ui_url else "")
            say(("Console   ", "bold"), site.sign_in_url or site.url)
            if server.ui_url and server.address != DEFAULT_ADDRESS:
                say(f"Port 7233 is taken, so in other terminals: export TEMPORAL_ADDRESS={server.address}")
            say(f'In another terminal: toolbridge run {names[0]} "..."   Ctrl-C stops.')
            await signalled()

    _STATE.mkdir(exist_ok=True)
    try:
        with (
            FileLock(_STATE / "dev.lock", timeout=0),  # two servers on one file would corrupt it
            temporal(file=_STATE / "temporal.sqlite", port=7233, ui_port=8233) as server,
        ):
            asyncio.run(work(server))
    except Timeout:
        raise ToolbridgeError("`toolbridge dev` is already running in this folder.") from None
