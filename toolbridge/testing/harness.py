"""Running an agent to its end in a test."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from toolbridge.agent import Agent
from toolbridge.client.chat import Chat
from toolbridge.client.client import Client
from toolbridge.client.reading.watch import watch
from toolbridge.client.run import Run
from toolbridge.client.search.listing import summary
from toolbridge.errors import ToolbridgeError
from toolbridge.files.file import File
from toolbridge.providers.scripted import Script, ScriptedCall, ScriptedTurn
from toolbridge.records.decisions import Request
from toolbridge.records.handoffs import Takeover
from toolbridge.records.runs import ChatMessage, Result
from toolbridge.worker import serve

from .comparing import Rehearsal
from .racing import alongside, first_of
from .rehearsal import rehearse_script, script_from
from .replay import Replay, chat_like
from .reviewer import Decide, InDoubt, Reviewer
from .sandbox import discarding, isolated_client, worker_process
from .stand_ins import StandIn, by_agent, with_stand_ins

_HELD_WITHIN_SECONDS = 60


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


class HarnessChat(Chat):
    """Made by `Harness.chat`."""

    def __init__(self, chat: Chat, client: Client) -> None:
        vars(self).update(vars(chat))
        self.client = client
        """It reaches only this test's runs, keys, limits and pauses."""
        self.holding: asyncio.Queue[Request] = asyncio.Queue()
        self._started = asyncio.Event()

    async def held(self) -> Request:
        """Wait for the next request that `decide` has left open, by `"hold"`."""
        try:
            async with asyncio.timeout(_HELD_WITHIN_SECONDS):
                return await self.holding.get()
        except TimeoutError:
            raise ToolbridgeError(f"No request was held within {_HELD_WITHIN_SECONDS} seconds.") from None

    async def needs_person(self) -> Takeover:
        """Wait until the chat is in the inbox, as after `transfer_to_human`."""
        try:
            async with asyncio.timeout(_HELD_WITHIN_SECONDS):
                await self._started.wait()
                async for seen in watch(self._temporal, self.id):
                    takeover = (await summary(self._temporal, seen.description.raw_info)).takeover
                    if takeover and takeover.state == "waiting":
                        return takeover
        except TimeoutError:
            pass
        raise ToolbridgeError(f"The chat did not ask for a person within {_HELD_WITHIN_SECONDS} seconds.")

    async def submit(self, *args: Any, **kwargs: Any) -> ChatMessage:
        say = await super().submit(*args, **kwargs)
        self._started.set()
        return say

    async def attended_by(self, reviewer: Reviewer) -> None:
        await self._started.wait()
        await reviewer.follow()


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
        tenant: str | None = None,
        files: Sequence[File] | None = None,
        others: Sequence[Agent] = (),
    ) -> Result:
        """Run the agent, deciding every request. `model` replaces the agent's own; a list is a script.

        `decide` is one choice for all requests, a choice for each tool's name, or a function of the request.
        For other agents too, `model` maps agents' names to models. `complete` maps the name of each tool that
        returns `Pending` to its result, or to a `ToolError`.
        `deps` replaces the agent's: it is the value for `ctx.deps`, or a function that opens one.
        `others` are the agents that `handoffs` gives only by name.
        """
        async with self._serving(
            with_stand_ins(agent, by_agent(agent, model), deps, others), tenant
        ) as client:
            run = await client.start(agent.name, prompt, context=context, by=by, files=files)
            async with discarding(client, run):
                return await Reviewer(client, run, decide, complete).attend()

    @asynccontextmanager
    async def chat(
        self,
        agent: Agent,
        *,
        model: StandIn | Mapping[str, StandIn] | None = None,
        decide: Decide = "approve",
        complete: Mapping[str, object] | None = None,
        context: Mapping[str, Any] | None = None,
        deps: object = None,
        by: str | None = None,
        tenant: str | None = None,
        history: Sequence[Mapping[str, str]] | None = None,
        others: Sequence[Agent] = (),
    ) -> AsyncIterator["HarnessChat"]:
        """A chat whose requests are decided while the block runs. The options are those of `run`."""
        async with self._serving(
            with_stand_ins(agent, by_agent(agent, model), deps, others), tenant
        ) as client:
            chat = HarnessChat(client.chat(agent.name, context=context, by=by, history=history), client)
            reviewer = Reviewer(client, chat, decide, complete, chat.holding)
            async with discarding(client, chat), alongside(partial(chat.attended_by, reviewer)):
                yield chat

    async def replay(
        self,
        agent: Agent,
        path: str | Path,
        *,
        effects: bool | Collection[str] = False,
        decide: Decide | None = None,
        complete: Mapping[str, object] | None = None,
        context: Mapping[str, Any] | None = None,
        deps: object = None,
        by: str | None = None,
        tenant: str | None = None,
        others: Sequence[Agent] = (),
    ) -> list[Result]:
        """Play a file from `toolbridge export`, with its decisions. One result for each message.

        A tool with effects gives its recorded result, unless `effects` names it or is `True`.
        `decide` is for requests that the file has no decision on.
        """
        replay, replies = Replay(path, decide), []
        agents = replay.agents(agent, others, deps, effects)
        async with self._serving(agents, tenant or replay.script.tenant) as client:
            chat = chat_like(replay.script, client, agent.name, context, by)
            reviewer = Reviewer(client, chat, replay.choose, complete)
            async with discarding(client, chat):
                for prompt in replay.script.prompts:
                    message = await chat.post(prompt)
                    await reviewer.follow(until_answered=True)
                    replay.require_all_recorded()
                    replies.append(await message.result())
        return replies

    async def rehearse(
        self,
        agent: Agent,
        run: Run | str | Path,
        *,
        model: StandIn | Mapping[str, StandIn] | None = None,
        context: Mapping[str, Any] | None = None,
        deps: object = None,
        max_cost: Decimal | float | str | None = None,
        others: Sequence[Agent] = (),
    ) -> Rehearsal:
        """`toolbridge.testing.rehearse` on this server, which spares each test the start of one."""
        connect, script = partial(isolated_client, self._address), await script_from(run)
        return await rehearse_script(
            connect, agent, script, model=model, context=context, deps=deps, max_cost=max_cost, others=others
        )

    async def crash_after(
        self,
        app: str | Path,
        agent: str,
        call: ScriptedCall,
        *,
        count_effects: Callable[[], int],
        step: str | None = None,
        context: Mapping[str, Any] | None = None,
        tenant: str | None = None,
    ) -> CrashReport:
        """Make one call, kill the worker's process just after the tool returns, and let another go on.

        The tool runs in other processes, so `count_effects` must look where it writes: a file, a database.
        For a saga, `step` names the step to crash after, such as `"charge"`, or its undo: `"charge.undo"`.
        """
        held = step or call.name
        client = await isolated_client(self._address)
        client = client if tenant is None else client.tenant(tenant)
        before, result = count_effects(), None
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "script.json")
            # An agent with `output` asks twice more for an answer that fits.
            turns = [ScriptedTurn(calls=[call]), *[ScriptedTurn(text="Done.")] * 3]
            script.write_bytes(Script(agent=agent, prompts=["Go."], turns=turns).to_json())
            async with worker_process(client, str(app), script=script, hold_after=held) as doomed:
                run = await client.start(agent, "Go.", context=context)
                reviewer = Reviewer(client, run, "approve", None)
                async with discarding(client, run):
                    await first_of(reviewer.attend(), doomed.until("holding"))
                    if not doomed.has("holding"):
                        said = (await run.result()).calls[0].result
                        raise ToolbridgeError(f"{held} never returned, so nothing was tested: {said}")
                    doomed.kill()
                    async with worker_process(client, str(app), script=script):
                        with suppress(InDoubt):
                            result = await reviewer.attend()
        if (effects := count_effects() - before) == 0:
            raise ToolbridgeError(f"{held} ran, but count_effects saw no effect, so nothing was tested.")
        return CrashReport(effects, result)

    @asynccontextmanager
    async def _serving(self, agents: list[Agent], tenant: str | None) -> AsyncIterator[Client]:
        client = await isolated_client(self._address)
        async with serve(client, agents):
            yield client if tenant is None else client.tenant(tenant)
