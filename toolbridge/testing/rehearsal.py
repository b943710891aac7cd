"""Putting a past run's messages to a new agent, whose calls are answered from the record."""

import asyncio
import copy
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from toolbridge.agent import Agent, usd
from toolbridge.client.chat import Chat
from toolbridge.client.client import Client
from toolbridge.client.exporting import NoScript, load_script, script_of
from toolbridge.client.run import Run
from toolbridge.errors import RunFailed
from toolbridge.providers.scripted import Script
from toolbridge.records import limits, names
from toolbridge.records.base import Arguments
from toolbridge.temporal.devserver import DevServer
from toolbridge.tools.context import RunContext, ToolContext, ToolError
from toolbridge.tools.declaration import Declaration
from toolbridge.tools.guard import Blocked
from toolbridge.tools.parameters import Parameters
from toolbridge.tools.tool import AnyTool, with_parts
from toolbridge.worker import serve

from .comparing import AskedEffect, Gap, Rehearsal, compare
from .recorded_calls import Answers, Asked, Reader, has_effects, is_passed_on
from .replay import chat_like
from .sandbox import discarding, isolated_client
from .stand_ins import StandIn, by_agent, with_stand_ins

Connect: TypeAlias = Callable[[], Awaitable[Client]]

_FROM_OUTSIDE = ("interrupted", "deadline", "max_cost", "budget", "failed", "blocked")
_ACCEPTED = "The call was accepted. It has no result to show."


async def rehearse(
    agent: Agent,
    run: Run | str | Path,
    *,
    model: StandIn | Mapping[str, StandIn] | None = None,
    context: Mapping[str, Any] | None = None,
    deps: object = None,
    max_cost: Decimal | float | str | None = None,
    others: Sequence[Agent] = (),
) -> Rehearsal:
    """Ask `agent` what a past run was asked, and compare the effects that it asks for. No tool runs.

    `run` is a `Run` or the path of an export. `context` is added to the run's own, of which the record lacks
    the names that begin with `_`. `model`, `deps` and `others` are as for `Harness.run`.
    """
    script = await script_from(run)
    async with own_server() as connect:
        return await rehearse_script(
            connect, agent, script, model=model, context=context, deps=deps, max_cost=max_cost, others=others
        )


async def script_from(run: Run | str | Path) -> Script:
    if isinstance(run, str | Path):
        return load_script(run)
    if not isinstance(run, Run):
        raise TypeError(f"run must be a Run or the path of an export, not {type(run).__name__}.")
    return await script_of(run)


@asynccontextmanager
async def own_server() -> AsyncIterator[Connect]:
    """On the server that has the real runs, rehearsals would be listed, costed and rehearsed among them."""
    with ExitStack() as stack:
        server = await asyncio.to_thread(stack.enter_context, DevServer())
        yield partial(isolated_client, server.address, is_own=True)


async def rehearse_script(
    connect: Connect,
    agent: Agent,
    script: Script,
    *,
    model: StandIn | Mapping[str, StandIn] | None = None,
    context: Mapping[str, Any] | None = None,
    deps: object = None,
    max_cost: Decimal | float | str | None = None,
    others: Sequence[Agent] = (),
) -> Rehearsal:
    stage = _Stage(with_stand_ins(agent, by_agent(agent, model), deps, others), script)
    result = Rehearsal(verdict="unknown", was=AskedEffect.among(stage.past), was_cost=script.cost)
    result.was_text = script.turns[-1].text if script.turns else ""
    if script.lacks or not script.prompts:
        result.reasons = [f"The record lacks {script.lacks or 'messages'}."]
        return result
    for each in stage.agents if max_cost is not None else ():
        each.max_cost = min(filter(None, [each.max_cost, usd(max_cost or 0)]))
    client = await connect()
    async with serve(client, stage.agents):
        chat = chat_like(
            script, client.tenant(script.tenant) if script.tenant else client, agent.name, context
        )
        async with discarding(client, chat):
            result.text, played = await stage.converse(chat), Script(agent=agent.name, prompts=[], turns=[])
            with suppress(NoScript):  # it failed before its first answer, and the gap says why
                played = await script_of(chat)
    now = stage.calls_in(played)
    endings = enumerate(script.endings or (), 1)
    cut_short = [number for number, ending in endings if ending in _FROM_OUTSIDE]
    result.verdict, result.reasons = compare(stage.past, now, stage.gap, cut_short)
    result.now, result.cost = AskedEffect.among(now), played.cost
    return result


class _Stage:
    """Turns copies of agents into ones whose tools only look in the record."""

    def __init__(self, agents: list[Agent], script: Script) -> None:
        self.agents, self._script = agents, script
        declared = {each.name: {tool.name: copy.copy(tool) for tool in each.tools} for each in agents}
        self._reader = Reader(declared)
        self.past = self._reader.calls_in(script)
        self.gap: Gap | None = None
        self._answers, self._message = Answers(self.past), 0
        for each in agents:
            each.on_request, each.budgets = None, ()
            # What is recorded has passed a `result` guard already.
            each.guard = dataclasses.replace(each.guard, result=self._stop_at_gap)
            for tool in each.tools:
                self._stand_in_for(tool)

    def _stand_in_for(self, tool: AnyTool) -> None:
        """The new declaration is made afresh, so that no option of the old one can reach anything real."""
        was = tool.declaration
        if is_passed_on(tool):
            tool.declaration = dataclasses.replace(was, approval=None)
            return
        tool.declaration = Declaration(
            fn=partial(self._answer, tool.name, has_effects(tool)),
            parameters=_AsRecorded(was.parameters),
            effect="read",
            untrusted=any(part.declaration.untrusted for part in with_parts(tool)),
            enabled=was.enabled,
            strict=was.strict,
            max_result_chars=limits.RESULT_CHARS,  # it was cut when it was recorded
        )
        tool._undo = None  # noqa: SLF001

    async def _answer(self, tool: str, is_effect: bool, args: Arguments, ctx: ToolContext) -> str:
        call = Asked(tool=tool, args=args, is_effect=is_effect, message=self._message)
        past = self._answers.find(call, turn=(ctx.workflow_id, ctx.call_id.partition("-")[0]))
        if past is None and is_effect:  # the verdict is settled, and going on shows what else it would do
            return _ACCEPTED
        if past is None:
            return self._stop(f"The record has no answer to {call} at that point.")
        if past.recorded and past.recorded.has_files:
            return self._stop(f"The record lacks the files that {call} gave.")
        if past.failed:
            raise ToolError(past.told)
        return past.told or ""

    def _stop(self, why: str) -> str:
        self.gap = self.gap or Gap(self._message, why)
        return why

    async def _stop_at_gap(self, text: str, ctx: RunContext) -> str:
        """So that no model is asked what it would do with an answer that nobody has."""
        if self.gap:
            raise Blocked("")
        return text

    async def converse(self, chat: Chat) -> str:
        text = ""
        for prompt in self._script.prompts:
            self._message += 1
            try:
                reply = await chat.send(prompt)
            except RunFailed as failure:
                self._stop(f"The new agent failed. {failure.cause}")
                return ""
            text = reply.text
            if reply.stopped in ("max_cost", "deadline"):
                self._stop(f"The rehearsal was stopped by its {reply.stopped}.")
            if self.gap:
                break
        return text

    def calls_in(self, played: Script) -> list[Asked]:
        """Those that say anything of the new agent, numbered as the past ones are."""
        calls = self._reader.calls_in(played)
        if reading := next((call for call in calls if call.tool == names.READ_TOOL), None):
            self.gap = Gap(reading.message, "The record has only the beginning of a long result.")
            calls = [call for call in calls if not reading.precedes(call)]
        for call in calls if self._script.starts is None else ():
            call.message = 0
        return calls


@dataclasses.dataclass
class _Built:
    value: object
    args: Arguments = dataclasses.field(compare=False)


class _AsRecorded:
    """Validates as the tool's own parameters do, and gives the function its arguments as JSON."""

    takes_context = True

    def __init__(self, own: Parameters) -> None:
        self._own, self.schema = own, own.schema

    def build(self, args: Arguments) -> _Built:
        return _Built(self._own.build(args), args)

    def show(self, value: _Built) -> Arguments:
        return self._own.show(value.value)

    def bind(self, value: _Built, ctx: ToolContext) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (value.args, ctx), {}
