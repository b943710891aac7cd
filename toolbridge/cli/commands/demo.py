"""The whole promise in half a minute: approval, a crash, one payment."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from toolbridge.cli.common import Exit, reviewer
from toolbridge.cli.output.terminal import interactive, say, table
from toolbridge.errors import ToolbridgeError

from .serve import DESK

if TYPE_CHECKING:
    from toolbridge.cli.output.live import OnRequest
    from toolbridge.client.client import Client
    from toolbridge.client.run import Run
    from toolbridge.records.decisions import Request
    from toolbridge.records.runs import Result

_PROMPT = "Where is my order A-1042? And A-2088 arrived damaged, so please refund it."


def demo(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve without asking.")] = False,
    model: Annotated[
        str | None, typer.Option(metavar="SPEC", help="A real model, such as anthropic.")
    ] = None,
) -> None:
    """Watch a refund wait for approval, survive a killed worker and be paid once."""
    import asyncio
    import os
    import tempfile

    from toolbridge.app import load_env
    from toolbridge.testing.sandbox import Server, isolated_client, temporal

    async def work(server: Server) -> bool:
        client = await isolated_client(server.address)
        client.settings.ui_url = server.ui_url or client.settings.ui_url
        run = await _play(client, _ask if interactive() and not yes else _approve)
        as_promised = _report(await run.result())
        say(("\nTemporal UI  ", "bold"), client.link(run.id) or f"the workflow {run.id}")
        return as_promised

    load_env()
    if model:
        _require_usable(model)
    say(f"The model is {model}." if model else "The model is scripted, not real; --model names a real one.")
    say("Temporal, the worker processes and the SIGKILL are real. The payment store is a SQLite file.\n")
    with tempfile.TemporaryDirectory() as folder, temporal(ui_port=8233) as server:
        os.environ.update(DESK_DATABASE=f"{folder}/desk.sqlite", DESK_MODEL=model or "")
        as_promised = asyncio.run(work(server))
        if server.ui_url and interactive():
            with suppress(EOFError):
                input("It stays up until you press Enter. ")
        elif server.ui_url:
            say("It stops now. On a terminal it stays up until Enter.")
    if not as_promised:
        raise typer.Exit(Exit.FAILED)


def _require_usable(spec: str) -> None:
    from toolbridge.providers.model import Model

    try:
        key = Model(spec).missing_key()
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--model") from None
    if key:
        raise ToolbridgeError(f"{key} is not set. Set it in the environment or in .env.")


async def _play(client: "Client", decide: "OnRequest") -> "Run":
    from toolbridge.cli.output.lines import print_line
    from toolbridge.cli.output.live import Narrator
    from toolbridge.testing.racing import first_of
    from toolbridge.testing.sandbox import discarding, worker_process

    async def on_request(run: "Run", request: "Request") -> None:
        if request.kind == "in_doubt":
            raise ToolbridgeError("The demo cannot resolve a call in doubt.")
        await decide(run, request)

    async with worker_process(client, DESK, hold_after="issue_refund") as first:
        print_line(("worker", "blue", f"Process {first.process.pid} serves the support desk."))
        run = await client.start("support", _PROMPT, context={"customer": "c-1"})
        narrator = Narrator(run, on_request)
        async with discarding(client, run):
            await first_of(narrator.follow(), first.until("holding"))
            if first.has("holding"):
                await narrator.catch_up()
                first.kill()
                moment = "the payment is written, and Temporal has not heard of it"
                print_line(("crash", "bold red", f"Process {first.process.pid} got SIGKILL: {moment}."))
                async with worker_process(client, DESK) as second:
                    takeover = f"Process {second.process.pid} takes over once the heartbeats are missed."
                    print_line(("worker", "blue", takeover))
                    await narrator.follow()
    return run


async def _approve(run: "Run", request: "Request") -> None:
    from toolbridge.cli.output.lines import print_line

    print_line(("", "", "Approving automatically (--yes, or no terminal)."))
    await run.approve(request.id, by="demo")


async def _ask(run: "Run", request: "Request") -> None:
    from toolbridge.cli.output.prompts import ask

    while (answer := await ask("Approve? [y]es or [n]o: ")) == "":
        pass
    if answer and answer.lower() in ("y", "yes"):
        await run.approve(request.id, by=reviewer(None))
    else:
        await run.deny(request.id, by=reviewer(None), reason="declined in the demo")


def _report(result: "Result") -> bool:
    """Whether the store holds what was approved: one payment, or none."""
    from toolbridge.desk import payments
    from toolbridge.presentation.endings import result_text
    from toolbridge.presentation.values import counted

    paid = payments.receipts()
    say((result_text(result), "dim"))
    say((f"\nThe payment store has {counted(len(paid), 'row')}.", "bold"))
    if paid:
        table(["Refund", "Order", "Amount"], [[r.refund_id, r.order_id, f"{r.amount_usd} USD"] for r in paid])
    asked = [call for call in result.calls if call.tool == "issue_refund" and call.requests]
    approved = any(call.approved_by for call in asked)
    if not approved:
        say(f"The refund was {'denied' if asked else 'never asked for'}, so there was no crash to survive.")
    return bool(asked) and len(paid) == int(approved)
