"""Playing an exported run: its model turns, its decisions and what its effects returned."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from temporalio import activity

from toolbridge.agent import Agent, served_with
from toolbridge.client.chat import Chat
from toolbridge.client.client import Client
from toolbridge.client.exporting import load_script
from toolbridge.errors import ToolbridgeError
from toolbridge.providers.model import Model
from toolbridge.providers.scripted import Recorded, Script, ScriptedModel
from toolbridge.records.decisions import Request
from toolbridge.tools.context import RunContext, ToolError

from .reviewer import Choice, Decide, Denial, choice_for
from .stand_ins import StandIn, with_stand_ins


def chat_like(
    script: Script, client: Client, agent: str, context: Mapping[str, Any] | None, by: str | None = None
) -> Chat:
    """A chat that begins as the script's run did. `context` is added to that run's."""
    return client.chat(
        agent,
        context={**(script.context or {}), **(context or {})},
        by=by or script.started_by,
        history=[said.model_dump() for said in script.history or ()],
    )


class Replay:
    def __init__(self, path: str | Path, decide: Decide | None) -> None:
        """`decide` is for the requests that the file has no decision on."""
        self.script = load_script(path)
        self._decide = decide
        self._unused = list(self.script.children)
        self._children: dict[str, Script] = {}
        """The script of each sub-agent's run, by the run's ID."""
        self._unrecorded: list[str] = []
        self._root_id: str | None = None

    def agents(
        self, root: Agent, others: Sequence[Agent], deps: object, effects: bool | Collection[str]
    ) -> list[Agent]:
        """Copies that play the script. Of their tools with effects, only those in `effects` run."""
        served = served_with([root, *others])
        models: dict[str, StandIn] = {
            each.name: partial(self._model, each.name, root.name) for each in served
        }
        agents = with_stand_ins(root, models, deps, others)
        tools = [tool for agent in agents for tool in agent.tools]
        known = {tool.name for tool in tools}
        real = (known if effects else set()) if isinstance(effects, bool) else set(effects)
        if unknown := sorted(real - known):
            raise ValueError(f"effects is True or a list of tools' names, and {unknown[0]!r} is not a tool.")
        real |= {step.name for tool in tools if tool.name in real for step in tool.declaration.steps}
        for tool in tools:
            if not (tool.name in real or tool.declaration.effect == "read" or tool.declaration.agent):
                recorded = partial(self._recorded_result, tool.name)
                tool.declaration = dataclasses.replace(
                    tool.declaration, fn=recorded, reconcile=None, settle=None, steps=()
                )
        for agent in agents:
            agent.on_request = agent.on_request if effects is True else None  # it pages real people
        return agents

    def choose(self, request: Request) -> Choice:
        recorded = self._recorded(request.workflow_id, request.call_id)
        if recorded and recorded.decision == "deny":
            return Denial(recorded.reason)
        if recorded and recorded.decision == "approve":
            return recorded.edited_to or "approve"
        if self._decide is None:
            raise ToolbridgeError(
                f"{request.tool} needs approval, and the file has no decision on this call. Pass `decide=`."
            )
        return choice_for(request, self._decide)

    def require_all_recorded(self) -> None:
        if self._unrecorded:
            tool = self._unrecorded[0]
            raise ToolbridgeError(
                f"{tool} would have run, and the file has no result for this call: it did not run when it "
                f"was recorded, or the file is an old one. To run the real tool, pass effects=[{tool!r}]."
            )

    def _model(self, agent: str, root: str, ctx: RunContext) -> Model:
        """Each child's run gets the next script that was made for its agent and its task."""
        self._root_id = self._root_id or ctx.workflow_id  # it asks before any child can
        if ctx.workflow_id == self._root_id:
            return ScriptedModel([turn for turn in self.script.turns if (turn.handed_to or root) == agent])
        if ctx.workflow_id not in self._children:
            own = [each for each in self._unused if each.agent == agent]
            self._unused.remove(
                played := next((each for each in own if each.prompts == [ctx.prompt]), own[0])
            )
            self._children[ctx.workflow_id] = played
        return ScriptedModel(self._children[ctx.workflow_id].turns)

    def _recorded(self, workflow_id: str, call_id: str) -> Recorded | None:
        if "." in call_id:  # the file holds a saga's result, and nothing of its steps
            return None
        step, place, _ = call_id.split("-")
        return (
            self._children.get(workflow_id, self.script).turns[int(step) - 1].calls[int(place) - 1].recorded
        )

    async def _recorded_result(self, tool: str, /, *args: object, **kwargs: object) -> str:
        info = activity.info()
        recorded = self._recorded(info.workflow_id or "", info.activity_id)
        if recorded is None or recorded.result is None:
            self._unrecorded.append(tool)
            raise ToolError("Not run: this is a replay.")
        if recorded.failed:
            raise ToolError(recorded.result)
        return recorded.result
