"""`dev`, `worker`, `console` and `slack`: the commands that stay up."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolbridge.cli.common import App, reviewer, with_client
from toolbridge.cli.output.terminal import say
from toolbridge.errors import ToolbridgeError

if TYPE_CHECKING:
    from toolbridge.agent import Agent
    from toolbridge.client.client import Client

DESK = "toolbridge.desk.app"
_STATE = Path(".toolbridge")
_DEFAULT_UI = "http://127.0.0.1:8233"


def _load(app: str) -> "list[Agent]":
    from toolbridge.app import load_agents, load_env
    from toolbridge.logs import configure_logs
    from toolbridge.settings import load_settings

    load_env()
    configure_logs(load_settings())
    return load_agents(app)


def try_loading(app: str) -> None:
    """Exit with the reason if the app does not load."""
    try:
        _load(app)
    except ToolbridgeError as error:
        sys.exit(str(error))


def worker(
    app: App,
    queue: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Serve only this queue. Repeatable.")
    ] = None,
) -> None:
    """Serve an app's agents and tools. SIGTERM lets effects in flight finish."""
    from toolbridge.worker import serve_until_signalled

    agents = _load(app)
    with_client(lambda client: serve_until_signalled(client, agents, queue or ()))


def dev(
    app: Annotated[
        str | None, typer.Argument(metavar="APP", help="Default: app.py, worker.py or the support desk.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The console's port.")] = 8787,
    temporal_port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="Temporal's port.")
    ] = 7233,
) -> None:
    """Run Temporal, the console and a worker that reloads the app. State is kept in .toolbridge/."""
    import asyncio

    from filelock import FileLock, Timeout

    from toolbridge.cli.reloading import ReloadingWorker
    from toolbridge.client.availability import explained
    from toolbridge.client.client import DEFAULT_ADDRESS
    from toolbridge.client.connecting import connect
    from toolbridge.console import serve_console
    from toolbridge.desk.tools import issue_refund
    from toolbridge.settings import DEV_STORE
    from toolbridge.temporal.devserver import free_port
    from toolbridge.testing.sandbox import Server, temporal
    from toolbridge.worker import signalled

    app = app or next((name for name in ("app.py", "worker.py") if Path(name).is_file()), DESK)
    env = dict(os.environ)  # without .env, which each worker reads afresh
    agents = _load(app)
    names = [agent.name for agent in agents]
    is_desk = issue_refund in agents[0].tools

    async def work(server: Server) -> None:
        client = await connect(server.address)
        client.settings.ui_url = server.ui_url or client.settings.ui_url
        console = serve_console(client, port=free_port(port), agents=names, dev_reviewer=reviewer(None))
        with explained(client.temporal):
            async with (
                ReloadingWorker(app, env | {"TEMPORAL_ADDRESS": server.address}).running(client),
                console as site,
            ):
                listed = ", ".join(
                    f"{agent.name} ({agent.models[0].vendor if agent.models else 'hook'})" for agent in agents
                )
                ui = f", UI at {server.ui_url}" if server.ui_url else ""
                say(("Agents    ", "bold"), f"{listed} from {app}")
                say(("Temporal  ", "bold"), server.address, ui)
                say(("Console   ", "bold"), site.sign_in_url or site.url)
                say("\nCtrl-C stops. In another terminal:")
                if server.ui_url and (server.address, server.ui_url) != (DEFAULT_ADDRESS, _DEFAULT_UI):
                    say(f"  export TEMPORAL_ADDRESS={server.address} TOOLBRIDGE_UI_URL={server.ui_url}")
                example = '"Refund A-2088, it is damaged" -c customer=c-1' if is_desk else '"..."'
                say(f"  toolbridge run {names[0]} {example}")
                await signalled()

    DEV_STORE.mkdir(parents=True, exist_ok=True)
    try:
        with (
            FileLock(_STATE / "dev.lock", timeout=0),  # two servers on one file would corrupt it
            temporal(file=_STATE / "temporal.sqlite", port=temporal_port, ui_port=8233) as server,
        ):
            asyncio.run(work(server))
    except Timeout:
        raise ToolbridgeError("`toolbridge dev` is already running in this folder.") from None


def console(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on.")] = 8787,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
) -> None:
    """Serve the web console: the inbox, runs and costs."""
    from toolbridge.console import serve_console
    from toolbridge.logs import configure_logs
    from toolbridge.reviewers.settings import reviewers_file
    from toolbridge.settings import load_settings
    from toolbridge.worker import signalled

    async def serve(client: "Client") -> None:
        async with serve_console(client, port=port, host=host) as served:
            say("The console is at ", (served.url, "bold"))
            if not reviewers_file().read():
                say("Nobody has a token yet. Make one with `toolbridge reviewers add NAME`.")
            await signalled()

    configure_logs(load_settings())
    with_client(serve)


def slack(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="For signed HTTP: the port.")
    ] = 8788,
    host: Annotated[str, typer.Option(help="For signed HTTP: the address to listen on.")] = "127.0.0.1",
) -> None:
    """Post requests to Slack, and take decisions from there."""
    from toolbridge.extras import needs_extra
    from toolbridge.logs import configure_logs
    from toolbridge.settings import load_settings
    from toolbridge.worker import signalled

    with needs_extra("slack"):
        from toolbridge.slack import serve_slack

    async def serve(client: "Client") -> None:
        async with serve_slack(client, port=port, host=host) as url:
            say(f"Slack's clicks are taken at {url}" if url else "Connected to Slack in Socket Mode.")
            await signalled()

    configure_logs(load_settings())
    with_client(serve)
