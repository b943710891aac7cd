"""The `toolbridge` command."""

import io
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from toolbridge.errors import ToolbridgeError, Unreachable

from .commands import (
    audit,
    chat,
    check,
    decisions,
    demo,
    erase,
    export,
    init,
    keys,
    limits,
    rehearse,
    reports,
    reviewers,
    runs,
    serve,
    smoke,
    support,
)
from .common import Exit, with_tenant_option
from .output.terminal import say


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """What the user can mend gets a sentence. Only a fault of ours gets a traceback."""
        try:
            return super().invoke(ctx)
        except ToolbridgeError as error:
            message, code = str(error), Exit.UNREACHABLE if isinstance(error, Unreachable) else Exit.FAILED
        except OSError as error:
            if error.filename is None:
                raise
            message, code = f"{error.filename}: {error.strerror}.", Exit.FAILED
        say(("Error: ", "bold red"), message, stderr=True)
        raise typer.Exit(code)


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_PANELS: dict[str, dict[str, Callable[..., None]]] = {
    "Start here": {"demo": demo.demo, "init": init.init, "dev": serve.dev},
    "Serve": {
        "worker": serve.worker,
        "console": serve.console,
        "slack": serve.slack,
        "keygen": audit.keygen,
    },
    "Runs": {
        "run": runs.run,
        "chat": chat.chat,
        "complete": runs.complete,
        "cancel": runs.cancel,
        "undo": runs.undo,
        "erase": erase.erase,
        "list": reports.list_runs,
        "show": reports.show,
        "costs": reports.costs,
    },
    "Decisions": {
        "approvals": decisions.approvals,
        "approve": decisions.approve,
        "deny": decisions.deny,
        "resolve": decisions.resolve,
        "audit": audit.audit,
    },
    "Support": {
        "handoffs": support.handoffs,
        "take-over": support.take_over,
        "say": support.say_in_chat,
        "release": support.release,
    },
    "Limits": {"limits": limits.limits, "pause": limits.pause, "resume": limits.resume},
    "Test": {
        "check": check.check,
        "smoke": smoke.smoke,
        "export": export.export,
        "rehearse": rehearse.rehearse,
    },
}
for panel, commands in _PANELS.items():
    for name, command in commands.items():
        on_runs = panel in ("Runs", "Decisions", "Support", "Limits") or name in ("export", "rehearse")
        app.command(name, rich_help_panel=panel)(with_tenant_option(command) if on_runs else command)
app.add_typer(reviewers.reviewers, name="reviewers", rich_help_panel="Serve")
app.add_typer(keys.keys, name="keys", rich_help_panel="Decisions")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"toolbridge {version('toolbridge')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run LLM agents as Temporal workflows: they survive crashes, wait for people and pay once."""


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # not under `nohup`
            signal.signal(number, signal.default_int_handler)  # as Ctrl-C, so that children are stopped
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):  # its encoding may lack a character that a model writes
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="toolbridge")
