"""Running an agent to its end in a test."""

import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any, Literal

from toolbridge.agent import Agent
from toolbridge.client.client import Client
from toolbridge.client.run import Run
from toolbridge.errors import ToolbridgeError
from toolbridge.files.file import File
from toolbridge.providers.scripted import Script, ScriptedCall, ScriptedTurn
from toolbridge.records.base import Unreadable, read
from toolbridge.records.callbacks import Wait
from toolbridge.records.decisions import Request
from toolbridge.records.runs import Result
from toolbridge.tools.context import ToolError
from toolbridge.worker import serve

from .racing import first_of
from .sandbox import discarding, isolated_client, worker_process
from .stand_ins import StandIn, models_of, with_stand_ins

Decide = Literal["approve", "deny"]


@dataclass(frozen=True)
class CrashReport:
    effects: int
    """How often the effect happened, by the test's own count."""
    result: Result | None
    """`None` if the call was left in doubt."""

    @property
    def happened_twice(self) -> bool:
        return self.effects > 1

    @property
    def in_doubt(self) -> bool:
        """The call was left waiting for a person to say whether it happened."""
        return self.result is None


class _InDoubt(ToolbridgeError):
    pass


class Harness:
    """Runs agents with their real tools, on the Temporal server at `address` and on queues of their own."""

    def __init__(self, address: str) -> None:
        self._address = address

    async def run(
        self,
        agent: Agent,
        prompt: str,
        *,
        model: StandIn | Mapping[str, StandIn] | None = None,
        decide: Decide = "approve",
        complete: Mapping[str, object] | None = None,
        context: Mapping[str, Any] | None = None,
        deps: object = None,
        by: str | None = None,
        files: Sequence[File] | None = None,
    ) -> Result:
        """Run the agent, deciding every request. `model` replaces the agent's own; a list is a script.

        For sub-agents too, `model` maps agents' names to models. `complete` maps the name of each tool that
        returns `Pending` to its result, or to a `ToolError`.
        `deps` replaces the agent's: it is the value for `ctx.deps`, or a function that opens one.
        """
        models = model if isinstance(model, Mapping) else {} if model is None else {agent.name: model}
        async with self._serving(with_stand_ins(agent, models, deps)) as client:
            run = await client.start(agent.name, prompt, context=context, by=by, files=files)
            async with discarding(client, run):
                return await _Reviewer(client, run, decide, complete).attend()

    async def replay(
        self,
        agent: Agent,
        path: str | Path,
        *,
        decide: Decide = "approve",
        complete: Mapping[str, object] | None = None,
        context: Mapping[str, Any] | None = None,
        deps: object = None,
    ) -> list[Result]:
        """Play a file from `toolbridge export` against the agent's tools. One result for each message."""
        try:
            script = read(Script, Path(path).read_text("utf-8-sig").encode())
        except Unreadable as error:
            raise ToolbridgeError(f"{path} is not a script from `toolbridge export`: {error}") from None
        replies: list[Result] = []
        async with self._serving(with_stand_ins(agent, models_of(agent, script), deps)) as client:
            chat = client.chat(agent.name, context=context)
            reviewer = _Reviewer(client, chat, decide, complete)
            async with discarding(client, chat):
                for prompt in script.prompts:
                    message = await chat.post(prompt)
                    await reviewer.until_answered()
                    replies.append(await message.result())
        return replies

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
        before, result = count_effects(), None
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "script.json")
            # An agent with `output` asks twice more for an answer that fits.
            turns = [ScriptedTurn(calls=[call]), *[ScriptedTurn(text="Done.")] * 3]
            script.write_bytes(Script(agent=agent, prompts=["Go."], turns=turns).to_json())
            async with worker_process(client, str(app), script=script, hold_after=call.name) as doomed:
                run = await client.start(agent, "Go.", context=context)
                reviewer = _Reviewer(client, run, "approve", None)
                async with discarding(client, run):
                    await first_of(reviewer.attend(), doomed.until("holding"))
                    if not doomed.has("holding"):
                        said = (await run.result()).calls[0].result
                        raise ToolbridgeError(f"{call.name} never returned, so nothing was tested: {said}")
                    doomed.kill()
                    async with worker_process(client, str(app), script=script):
                        with suppress(_InDoubt):
                            result = await reviewer.attend()
        if (effects := count_effects() - before) == 0:
            raise ToolbridgeError(f"{call.name} ran, but count_effects saw no effect, so nothing was tested.")
        return CrashReport(effects, result)

    @asynccontextmanager
    async def _serving(self, agent: Agent) -> AsyncIterator[Client]:
        client = await isolated_client(self._address)
        async with serve(client, [agent]):
            yield client


class _Reviewer:
    """Decides every request of a run the same way. It can be interrupted, and goes on where it was."""

    def __init__(
        self, client: Client, run: Run, decide: Decide, results: Mapping[str, object] | None
    ) -> None:
        if decide not in ("approve", "deny"):
            raise ValueError(f"decide must be 'approve' or 'deny', not {decide!r}.")
        self._run, self._denies, self._position = run, decide == "deny", 0
        self._client, self._results = client, results or {}

    async def attend(self) -> Result:
        await self.until_answered()
        return await self._run.result()

    async def until_answered(self) -> None:
        async for event in self._run.events(self._position):
            if event.seq is not None:
                self._position = event.seq + 1
            if event.kind == "request" and event.request:
                await self._decide(event.request)
            elif event.kind == "pending":
                await self._complete(event.wait)
            elif event.kind == "answer":
                return

    async def _complete(self, wait: Wait) -> None:
        if wait.tool not in self._results:
            raise ToolbridgeError(
                f"{wait.tool} waits for a callback. Pass complete={{{wait.tool!r}: RESULT}}."
            )
        run, result = self._client.run(wait.workflow_id), self._results[wait.tool]
        if isinstance(result, ToolError):
            await run.complete(wait.call_id, error=str(result), attempt=wait.attempt)
        else:
            await run.complete(wait.call_id, result=result, attempt=wait.attempt)

    async def _decide(self, request: Request) -> None:
        if request.kind == "in_doubt":
            raise _InDoubt(f"The call to {request.tool} is in doubt. {request.doubt}")
        run, groups = self._client.run(request.workflow_id), request.groups
        names = (name for n in count(1) if not request.why_not(name := f"reviewer-{n}", groups))
        if self._denies:
            await run.deny(request.id, by=next(names), groups=groups, reason="Denied by the test.")
        else:
            for name in islice(names, request.quorum):
                await run.approve(request.id, by=name, groups=groups)
