"""Declaring an agent."""

import dataclasses
import inspect
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, Field

from toolbridge.errors import ToolbridgeError
from toolbridge.providers.base import Brief, ToolSpec
from toolbridge.providers.model import Model
from toolbridge.records import limits
from toolbridge.records.decisions import Request
from toolbridge.records.names import AGENT_NAME, READ_TOOL
from toolbridge.tools.approval import Approval, RunHook
from toolbridge.tools.context import Pending
from toolbridge.tools.guard import Guard
from toolbridge.tools.handoff import Human, transfer_tool
from toolbridge.tools.limit import Budget, require_distinct
from toolbridge.tools.options import require_count, require_duration, require_hook
from toolbridge.tools.tool import AnyTool, Tool, with_parts
from toolbridge.tools.tool import tool as declare_tool

Models: TypeAlias = str | Model | Sequence[str | Model]
OpenDeps: TypeAlias = Callable[[], AbstractContextManager[object] | AbstractAsyncContextManager[object]]

_Task = Annotated[
    str, Field(min_length=1, description="What to do, with every fact that it needs. It sees nothing else.")
]


class Agent:
    """A model, its instructions and its tools. docs/reference.md describes each option."""

    def __init__(
        self,
        name: str,
        model: Models | RunHook[Models],
        instructions: str | RunHook[str] = "",
        tools: Sequence[AnyTool] = (),
        *,
        max_steps: int = 20,
        max_cost: Decimal | float | str | None = None,
        deadline: timedelta | None = None,
        wrap_up: bool = False,
        output: type[BaseModel] | None = None,
        tool_choice: str = "auto",
        parallel_calls: bool = True,
        halt_on_error: bool = False,
        on_request: Callable[[Request], object] | None = None,
        context_budget: int = 800_000,
        deps: OpenDeps | None = None,
        guard: Guard | None = None,
        budgets: Sequence[Budget] = (),
        handoffs: Sequence["Agent | str | Human"] = (),
    ) -> None:
        self.name = name
        self.model_hook = model if callable(model) else None
        self.models = () if callable(model) else as_models(model)
        """Empty if `model_hook` chooses them."""
        self.instructions = instructions
        self.tools = tuple(tools)
        self.max_steps = max_steps
        self.max_cost = None if max_cost is None else usd(max_cost)
        self.deadline = deadline
        self.wrap_up = wrap_up
        self.output = output
        self.tool_choice = tool_choice
        self.parallel_calls = parallel_calls
        self.halt_on_error = halt_on_error
        self.on_request = on_request
        self.context_budget = context_budget
        self.deps = deps
        self.guard = Guard() if guard is None else guard
        self.budgets = budgets
        self.handoffs = handoffs
        try:
            self.tools += self._transfer_tools()
            self._check()
        except (TypeError, ValueError) as error:
            raise type(error)(f"Agent {name!r}: {error}") from None

    def _transfer_tools(self) -> tuple[AnyTool, ...]:
        given = self.handoffs
        if not (isinstance(given, list | tuple) and all(isinstance(to, Agent | str | Human) for to in given)):
            raise TypeError("handoffs must be a list of agents, names of agents, or a Human(...).")
        targets = [
            None if isinstance(to, Human) else to.name if isinstance(to, Agent) else to for to in given
        ]
        for target in targets:
            if target is not None and not re.fullmatch(AGENT_NAME, target):
                raise ValueError(f"handoffs has {target!r}, which cannot be an agent's name.")
            if target == self.name:
                raise ValueError("handoffs has the agent itself.")
            if targets.count(target) > 1:
                raise ValueError(f"handoffs has {repr(target) if target else 'a Human'} twice.")
        return tuple(map(transfer_tool, targets))

    def _check(self) -> None:
        if not re.fullmatch(AGENT_NAME, self.name):
            raise ValueError("its name must be 1 to 100 letters, digits or _ . -")
        if not (self.models or self.model_hook):
            raise ValueError("model must be a spec such as 'openai', a Model, a list of them, or a hook.")
        require_hook("model", self.model_hook, ("ctx",))
        if callable(self.instructions):
            require_hook("instructions", self.instructions, ("ctx",))
        elif not isinstance(self.instructions, str):
            raise TypeError("instructions must be a string, or a hook that returns one.")
        if not isinstance(self.guard, Guard):
            raise TypeError("guard must be a Guard, such as Guard(message=mask_cards).")
        require_distinct("budgets", self.budgets, Budget)
        if self.deps is not None:
            _require_deps(self.deps)
        for tool in self.tools:
            if not isinstance(tool, Tool):
                raise TypeError(f"{getattr(tool, '__name__', tool)!r} is not a tool; decorate it with @tool.")
        names = Counter(tool.name for tool in self.tools)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two tools are named {repeated[0]!r}; rename one with name=.")
        if len({tool.name for tool in self.served_tools}) < len(self.served_tools):
            raise ValueError("a saga's step has the name of another of its tools; rename one with name=.")
        if READ_TOOL in names:
            raise ValueError(f"{READ_TOOL!r} is a built-in tool's name; rename yours with name=.")
        if self.tool_choice not in (choices := ["auto", "none", *(["required", *names] if names else [])]):
            raise ValueError(f"tool_choice must be one of {', '.join(choices)}, not {self.tool_choice!r}.")
        if self.output is not None and not (
            isinstance(self.output, type) and issubclass(self.output, BaseModel)
        ):
            raise TypeError("output must be a pydantic model class.")
        if self.halt_on_error and self.parallel_calls:
            raise ValueError("halt_on_error needs parallel_calls=False, or the later calls would have begun.")
        if self.deadline is not None:
            require_duration("deadline", self.deadline)
        require_count("max_steps", self.max_steps)
        require_count("context_budget", self.context_budget, most=limits.CONTEXT_BUDGET_BYTES)
        require_hook("on_request", self.on_request, ("request",))

    @property
    def served_tools(self) -> list[AnyTool]:
        """With the steps of its sagas and each undo, which its model is not offered."""
        return list(dict.fromkeys(part for tool in self.tools for part in with_parts(tool)))

    @property
    def has_message_hooks(self) -> bool:
        """Whether anything must run for each user message, before the model's first turn."""
        switched = any(tool.declaration.enabled for tool in self.tools)
        return bool(callable(self.instructions) or self.model_hook or self.guard.message or switched)

    @cached_property
    def output_note(self) -> str:
        """What follows the instructions."""
        if self.output is None:
            return ""
        schema = json.dumps(self.output.model_json_schema())
        return f"\n\nYour final answer must be only JSON that matches this schema:\n{schema}"

    def brief(self, instructions: str = "", tools: Sequence[AnyTool] | None = None) -> Brief:
        """`instructions` is the text that a hook gave, and `tools` those that are on."""
        text = self.instructions if isinstance(self.instructions, str) else instructions
        offered = self.tools if tools is None else tools
        specs = (ToolSpec(t.name, t.description, t.schema, t.declaration.strict) for t in offered)
        return Brief((text + self.output_note).lstrip(), tuple(specs), self.parallel_calls)

    def as_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        approval: bool | Approval[Any] | None = None,
        enabled: RunHook[bool] | None = None,
        max_result_chars: int = limits.SHOWN_CHARS,
    ) -> AnyTool:
        """A tool that hands its `task` to this agent, which runs as a child with its own conversation."""
        if self._depth >= limits.CHILD_DEPTH:
            raise ValueError(f"Agent {self.name!r}: sub-agents can be {limits.CHILD_DEPTH} levels deep.")

        async def hand_over(task: _Task) -> Pending:
            """Its attempt only passes the checks that every call must. The run then starts the child."""
            return Pending("")

        declared = declare_tool(
            name=name or self.name,
            description=description or f"Hand a task to the agent {self.name}, and get its answer.",
            effect="idempotent",
            approval=approval,
            enabled=enabled,
            max_result_chars=max_result_chars,
        )(hand_over)
        declared.declaration = dataclasses.replace(declared.declaration, agent=self)
        return declared

    @property
    def children(self) -> list["Agent"]:
        return [tool.declaration.agent for tool in self.tools if tool.declaration.agent]

    @property
    def handoff_names(self) -> list[str]:
        return [to.agent for tool in self.tools if (to := tool.declaration.transfer) and to.agent]

    @property
    def human(self) -> Human | None:
        return next((to for to in self.handoffs if isinstance(to, Human)), None)

    @property
    def _depth(self) -> int:
        return max((child._depth + 1 for child in self.children), default=0)  # noqa: SLF001

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"


def with_children(agents: Iterable[Agent]) -> list[Agent]:
    """A sub-agent is served with its parent."""
    return list(dict.fromkeys(each for agent in agents for each in (agent, *with_children(agent.children))))


def served_with(agents: Iterable[Agent]) -> list[Agent]:
    """These, their sub-agents, and the agents that their `handoffs` hold."""
    own = with_children(agents)
    targets = [to for agent in own for to in agent.handoffs if isinstance(to, Agent)]
    return list(dict.fromkeys([*own, *(served_with(targets) if targets else ())]))


def require_handoff_targets(agents: Sequence[Agent]) -> None:
    known = {agent.name for agent in agents}
    for agent in agents:
        if unknown := [name for name in agent.handoff_names if name not in known]:
            raise ToolbridgeError(
                f"Agent {agent.name!r}: handoffs names {unknown[0]!r}, and there is no such agent. "
                f"The agents are: {', '.join(sorted(known))}."
            )


def as_models(given: Models) -> tuple[Model, ...]:
    """Empty if it is not a spec, a `Model` or a list of them."""
    listed = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    models = tuple(Model(each) if isinstance(each, str) else each for each in listed)
    return models if all(isinstance(model, Model) for model in models) else ()


def _require_deps(deps: object) -> None:
    if inspect.isgeneratorfunction(deps) or inspect.isasyncgenfunction(deps):
        raise TypeError("deps yields, so decorate it with @contextmanager or @asynccontextmanager.")
    if isinstance(deps, AbstractContextManager | AbstractAsyncContextManager) and not isinstance(deps, type):
        raise TypeError("deps is the function that opens them, and not its result: write deps=open_shop.")
    require_hook("deps", deps, ())


def usd(value: Decimal | float | str) -> Decimal:
    try:
        if (amount := Decimal(str(value))).is_finite() and amount > 0:
            return amount
    except InvalidOperation:
        pass
    raise ValueError(f"max_cost must be a positive amount of USD, not {value!r}.")
