"""The whole promise in half a minute: approval, a crash, one payment."""

from typing import TYPE_CHECKING, Annotated

import typer

from .common import Exit, ask, interactive, reviewer, say, table
from .serving import DESK

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.client.run import Run
    from toolbridge.records.decisions import Request

_PROMPT = "Where is my order A-1042? And A-2088 arrived damaged, so please refund it."


def demo(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve without asking.")] = False,
    model: Annotated[str | None, typer.Option(help="A real model, such as anthropic.")] = None,
) -> None:
    """Watch a refund wait for approval, survive a killed worker and be paid once."""
    import asyncio
    import os
    import tempfile

    from toolbridge.app import load_env
    from toolbridge.testing.sandbox import Server, isolated_client, temporal

    async def work(server: Server) -> bool:
        client = await isolated_client(server.address)
        client._settings.ui_url = server.ui_url or client._settings.ui_url
        return await _play(client, asks=interactive() and not yes)

    load_env()
    say(f"The model is {model}." if model else "The model is scripted, not real; --model names a real one.")
    say("Temporal, the worker processes and the SIGKILL are real. The payment store is a SQLite file.\n")
    with tempfile.TemporaryDirectory() as folder, temporal(ui_port=8233) as server:
        os.environ.update(DESK_DATABASE=f"{folder}/desk.sqlite", DESK_MODEL=model or "")
        as_promised = asyncio.run(work(server))
        if server.ui_url and interactive():
            ask("The Temporal UI stays up until you press Enter. ")
    if not as_promised:
        raise typer.Exit(Exit.FAILED)


async def _play(client: "Client", *, asks: bool) -> bool:
    import asyncio

    from toolbridge.desk import payments
    from toolbridge.testing.sandbox import worker_process

    from .narrator import Narrator, print_line, result_text

    async def decide(run: "Run", request: "Request") -> None:
        if request.kind == "in_doubt":
            print_line(("", "", "The demo cannot resolve this, and ends here."))
            raise typer.Exit(Exit.FAILED)
        if not asks:
            print_line(("", "", "Approving automatically (--yes, or no terminal)."))
        if not asks or (ask("Approve? [y/N] ") or "").lower() in ("y", "yes"):
            await run.approve(request.id, by=reviewer(None) if asks else "demo")
        else:
            await run.deny(request.id, by=reviewer(None), reason="declined in the demo")

    async with worker_process(client, DESK, "--die-after=issue_refund") as first:
        print_line(("worker", "blue", f"Process {first.pid} serves the support desk."))
        run = await client.start("support", _PROMPT, context={"customer": "c-1"})
        telling = asyncio.create_task(Narrator(run, decide).follow())
        while first.poll() is None and not telling.done():
            await asyncio.wait([telling], timeout=0.05)
        if not telling.done():
            killed = f"Process {first.pid} got SIGKILL: the payment is written, and Temporal has not heard."
            print_line(("crash", "bold red", killed))
            async with worker_process(client, DESK) as second:
                print_line(
                    ("worker", "blue", f"Process {second.pid} takes over once the heartbeats are missed.")
                )
                await telling
        await telling
    result, paid = await run.result(), payments.receipts()

    say(("\nAnswer  ", "bold"), result.text)
    say((result_text(result), "dim"))
    say((f"\nThe payment store has {len(paid)} row{'' if len(paid) == 1 else 's'}", "bold"))
    table(["Refund", "Order", "Amount"], [[r.refund_id, r.order_id, f"{r.amount_usd} USD"] for r in paid])
    say(("\nTemporal UI  ", "bold"), client._link(run.id) or f"the workflow {run.id}")
    asked = [call for call in result.calls if call.tool == "issue_refund" and call.requests]
    if not asked:
        say("The model never asked for the refund, so there was no crash to survive.")
    return bool(asked) and len(paid) == any(call.approved_by for call in asked)
