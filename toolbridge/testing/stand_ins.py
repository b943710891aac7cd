"""Copies of an agent and its sub-agents, with a test's models and dependencies in place of their own."""

import copy
import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TypeAlias

from toolbridge.agent import Agent, served_with
from toolbridge.errors import ToolbridgeError
from toolbridge.providers.model import Model
from toolbridge.providers.scripted import Line, ScriptedModel
from toolbridge.tools.approval import RunHook

StandIn: TypeAlias = str | Model | Sequence[Line] | RunHook[Model]


def by_agent(agent: Agent, model: StandIn | Mapping[str, StandIn] | None) -> Mapping[str, StandIn]:
    return model if isinstance(model, Mapping) else {} if model is None else {agent.name: model}


def with_stand_ins(
    root: Agent, models: Mapping[str, StandIn], deps: object, others: Sequence[Agent] = ()
) -> list[Agent]:
    """The root comes first. `deps` goes to it, and to each other agent that shares the root's."""
    agents = served_with([root, *others])
    copies = {agent: copy.copy(agent) for agent in agents}
    if unknown := models.keys() - {agent.name for agent in agents}:
        raise ToolbridgeError(
            f"model: {min(unknown)!r} is neither this agent nor one of its sub-agents or handoffs."
        )
    opens = deps if inspect.isfunction(deps) else partial(nullcontext, deps)
    for agent, stand_in in copies.items():
        if agent.name in models:
            _replace_model(stand_in, models[agent.name])
        if deps is not None and agent.deps is root.deps:
            stand_in.deps = opens
        stand_in.handoffs = [copies[to] if isinstance(to, Agent) else to for to in agent.handoffs]
        tools = {tool: copy.copy(tool) for tool in agent.served_tools}
        stand_in.tools = tuple(tools[tool] for tool in agent.tools)
        for tool in tools.values():
            child, steps = tool.declaration.agent, tuple(tools[step] for step in tool.declaration.steps)
            tool.declaration = dataclasses.replace(
                tool.declaration, agent=child and copies[child], steps=steps
            )
    return list(copies.values())


def _replace_model(agent: Agent, model: StandIn) -> None:
    if callable(model):
        agent.models, agent.model_hook = (), model
    else:
        made = Model(model) if isinstance(model, str) else model
        agent.models, agent.model_hook = (made if isinstance(made, Model) else ScriptedModel(made),), None
