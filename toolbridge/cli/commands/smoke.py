"""One real run of the desk for each provider that has a key."""

import re
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from toolbridge.cli.common import AsJson, Exit
from toolbridge.cli.output.terminal import print_json, say, table
from toolbridge.errors import RunFailed, ToolbridgeError

if TYPE_CHECKING:
    from toolbridge.providers.model import Model
    from toolbridge.records.runs import Result

_PROVIDERS = "openai,anthropic,google,deepseek"
_PROMPT = (
    "Is order A-1042 delivered? And what refund would I get for A-2088, which is damaged? Do not issue it."
)


@dataclass
class _Row:
    provider: str
    verdict: str
    detail: str = ""
    steps: int | None = None
    calls: int | None = None
    errors: int | None = None
    seconds: float | None = None
    cost: Decimal | None = None

    def cells(self) -> list[str]:
        from toolbridge.records.usage import dollars

        counts = ["-" if n is None else str(n) for n in (self.steps, self.calls, self.errors, self.seconds)]
        cost = "-" if self.steps is None else dollars(self.cost)
        return [self.provider, *counts, cost, f"{self.verdict}: {self.detail}".rstrip(": ")]


def smoke(
    providers: Annotated[
        list[str] | None, typer.Option(metavar="SPECS", help=f"Default: {_PROVIDERS}.")
    ] = None,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="SPEC")] = None,  # --providers a b
    timeout: Annotated[float, typer.Option(min=0.1, metavar="SECONDS", help="For each provider.")] = 120,
    as_json: AsJson = False,
) -> None:
    """Try each provider that has a key on a real run. This calls the vendors, and costs a little."""
    import asyncio
    import os
    import tempfile

    from toolbridge.app import load_env
    from toolbridge.providers.model import Model
    from toolbridge.testing.sandbox import temporal

    load_env()
    specs = " ".join([*(providers or ()), *(more or ())] or [_PROVIDERS]).replace(",", " ").split()
    try:
        models = [Model(spec) for spec in dict.fromkeys(specs)]
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--providers") from None
    rows = {m.spec: _Row(m.spec, "skipped", f"{key} is not set") for m in models if (key := m.missing_key())}
    if keyed := [model for model in models if model.spec not in rows]:
        with tempfile.TemporaryDirectory() as folder, temporal() as server:
            os.environ["DESK_DATABASE"] = f"{folder}/desk.sqlite"
            rows |= {model.spec: asyncio.run(_try(server.address, model, timeout)) for model in keyed}
    ordered = [rows[model.spec] for model in models]
    if as_json:
        print_json([asdict(row) for row in ordered])
    else:
        cells = [row.cells() for row in ordered]
        table(["Provider", "Steps", "Calls", "Errors", "Seconds", "Cost", "Verdict"], cells)
    if not keyed:
        say("No provider has a key, so nothing was tried.", stderr=True)
    if any(row.verdict == "failed" for row in ordered):
        raise typer.Exit(Exit.FAILED)


async def _try(address: str, model: "Model", seconds: float) -> _Row:
    import asyncio
    import time

    from toolbridge.desk import support_agent
    from toolbridge.testing.harness import Harness

    say((f"Trying {model.vendor}:{model.id}", "dim"), stderr=True)
    began, result = time.monotonic(), None
    try:
        async with asyncio.timeout(seconds):
            result = await Harness(address).run(
                support_agent(model), _PROMPT, decide="deny", context={"customer": "c-1"}
            )
        fault = _fault(result)
    except TimeoutError:
        fault = f"timed out after {seconds:g} s"
    except ToolbridgeError as error:
        fault, result = str(error), error.record if isinstance(error, RunFailed) else None
    row = _Row(model.spec, "failed" if fault else "passed", fault, seconds=round(time.monotonic() - began, 1))
    if result:
        row.steps, row.calls, row.errors, row.cost = (
            result.steps,
            len(result.calls),
            result.errors,
            result.cost,
        )
    return row


def _fault(result: "Result") -> str:
    called = {call.tool for call in result.calls if not call.is_error}
    if missing := sorted({"lookup_order", "refund_quote"} - called):
        return f"it did not call {' or '.join(missing)}"
    if result.stopped != "done":
        return f"it stopped as {result.stopped}"
    return "" if re.search(r"(?<![\d.])54(?!\d)", result.text) else "the answer does not hold 54"
