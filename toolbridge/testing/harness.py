"""Running an agent to its end in a test."""

import asyncio
import copy
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from temporalio.service import RPCError

from toolbridge.agent import Agent
from toolbridge.client.client import Client
from toolbridge.client.run import Run
from toolbridge.errors import ToolbridgeError
from toolbridge.providers.model import Model
from toolbridge.providers.scripted import Line, Script, ScriptedCall, ScriptedModel, ScriptedTurn
from toolbridge.records.decisions import Request
from toolbridge.records.runs import Result
from toolbridge.worker import serve

from .sandbox import isolated_client, worker_process

Decide = Literal["approve", "deny"]


@dataclass(frozen=True)
class CrashReport:
    effects: int
    """How often the effect happened, by the test's own count."""
    in_doubt: bool
    """The call was left waiting for a person to say whether it happened."""
    result: Result | None

    @property
    def happened_twice(self) -> bool:
        return self.effects > 1


class Harness:
    def __init__(self, address: str) -> None:
        self._address = address

    async def run(
        self,
        agent: Agent,
        prompt: str,
        *,
        model: Model | Sequence[Line] | None = None,
        decide: Decide = "approve",
        context: Mapping[str, Any] | None = None,
    ) -> Result:
        """Run the agent with its real tools, deciding every request. `model` may be a script."""
        if decide not in ("approve", "deny"):
            raise ValueError(f"decide must be 'approve' or 'deny', not {decide!r}.")
        agent = copy.copy(agent)
        if model is not None:
            agent.models = (model if isinstance(model, Model) else ScriptedModel(model),)
        client = await isolated_client(self._address)
        async with serve(client, [agent]), _started(client, agent.name, prompt, context) as run:
            if doubt := await _attend(run, decide):
                raise ToolbridgeError(f"The call to {doubt.tool} is in doubt. {doubt.doubt}")
            return await run.result()

    async def crash_after(
        self,
        app: str | Path,
        agent: str,
        call: ScriptedCall,
        *,
        count_effects: Callable[[], int],
        context: Mapping[str, Any] | None = None,
    ) -> CrashReport:
        """Make one call, kill the worker's process just after the tool returns, and let another go on.

        The tool runs in other processes, so `count_effects` must look where it writes: a file, a database.
        """
        client = await isolated_client(self._address)
        before = count_effects()
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "script.json")
            turns = [ScriptedTurn(calls=[call]), ScriptedTurn(text="Done.")]
            script.write_bytes(Script(agent=agent, prompts=["Go."], turns=turns).to_json())
            playing = (str(app), f"--script={script}")
            async with (
                worker_process(client, *playing, f"--die-after={call.name}") as doomed,
                _started(client, agent, "Go.", context) as run,
            ):
                attending = asyncio.create_task(_attend(run, "approve"))
                try:
                    while doomed.poll() is None:
                        if (await asyncio.wait([attending], timeout=0.05))[0]:
                            doubt = attending.result()
                            said = doubt.doubt if doubt else (await run.result()).calls[0].result
                            raise ToolbridgeError(
                                f"{call.name} never returned, so nothing was tested: {said}"
                            )
                    async with worker_process(client, *playing):
                        doubt = await attending
                        result = None if doubt else await run.result()
                finally:
                    attending.cancel()
        if (effects := count_effects() - before) == 0:
            raise ToolbridgeError(f"{call.name} ran, but count_effects saw no effect, so nothing was tested.")
        return CrashReport(effects, in_doubt=doubt is not None, result=result)


@asynccontextmanager
async def _started(
    client: Client, agent: str, prompt: str, context: Mapping[str, Any] | None
) -> AsyncIterator[Run]:
    run = await client.start(agent, prompt, context=context)
    try:
        yield run
    finally:
        with suppress(RPCError):  # it has ended by itself
            await client.temporal.get_workflow_handle(run.id).terminate()


async def _attend(run: Run, decide: Decide) -> Request | None:
    """Decide each request until the run ends. Returns the first that is in doubt."""
    async for event in run.events():
        if event.kind == "request" and (request := event.request):
            if request.kind == "in_doubt":
                return request
            if decide == "deny":
                await run.deny(request.id, by="reviewer-1", reason="Denied by the test.")
            else:
                for number in range(1, request.quorum + 1):
                    await run.approve(request.id, by=f"reviewer-{number}")
    return None
