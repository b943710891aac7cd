"""The `toolbridge` command."""

import signal
import sys

import typer

from toolbridge.errors import ToolbridgeError, Unreachable

from . import check, console, decisions, demo, init, reports, runs, serving, smoke
from .common import Exit, say

app = typer.Typer(
    help="Run LLM agents as Temporal workflows: they survive crashes, wait for people and pay once.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_PANELS = {
    "Start here": {"demo": demo.demo, "init": init.init, "dev": serving.dev},
    "Serve": {"worker": serving.worker, "console": console.console},
    "Runs": {
        "run": runs.run,
        "chat": runs.chat,
        "cancel": runs.cancel,
        "list": reports.list_runs,
        "show": reports.show,
        "costs": reports.costs,
    },
    "Decisions": {
        "approvals": decisions.approvals,
        "approve": decisions.approve,
        "deny": decisions.deny,
        "resolve": decisions.resolve,
    },
    "Test": {"check": check.check, "smoke": smoke.smoke, "export": reports.export},
}
for panel, commands in _PANELS.items():
    for name, command in commands.items():
        app.command(name, rich_help_panel=panel)(command)
app.add_typer(console.reviewers, name="reviewers", rich_help_panel="Serve")


def main() -> None:
    # As Ctrl-C does, so that child processes are stopped on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="toolbridge")
    except ToolbridgeError as error:
        say(("Error: ", "bold red"), str(error), stderr=True)
        sys.exit(Exit.UNREACHABLE if isinstance(error, Unreachable) else Exit.FAILED)
