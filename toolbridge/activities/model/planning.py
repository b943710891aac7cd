"""Turning a model's completion into a turn, with a plan for each call."""

import asyncio
from datetime import timedelta
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError

from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.user_code import message_of
from toolbridge.activities.tools.planning import plan_call
from toolbridge.agent import Agent
from toolbridge.providers.base import Completion, WireCall
from toolbridge.providers.repair import repaired
from toolbridge.records import limits
from toolbridge.records.base import Arguments, digest, explain
from toolbridge.records.calls import Plan
from toolbridge.records.messages import AssistantMessage, ToolCall, unfenced
from toolbridge.records.text import clip, well_formed
from toolbridge.records.turns import Turn, TurnTask
from toolbridge.records.usage import Charge
from toolbridge.tools import arguments, values
from toolbridge.tools.guard import TextHook
from toolbridge.tools.tool import AnyTool


async def plan_turn(
    agent: Agent,
    tools: list[AnyTool],
    task: TurnTask,
    contexts: Contexts,
    completion: Completion,
    charge: Charge,
    latency: timedelta,
) -> Turn:
    text = well_formed(clip(completion.text, limits.ANSWER_CHARS))
    message = AssistantMessage(text=text)
    turn = Turn(message=message, stop=completion.stop, charge=charge, latency=latency)
    if len(completion.text) > limits.ANSWER_CHARS:
        turn.stop = "truncated"
    if turn.stop != "done":  # arguments that were cut short can still pass validation
        return turn
    if len(completion.calls) > limits.CALLS_PER_TURN:
        return _over_limit(
            turn, f"{len(completion.calls):,} calls; the limit is {limits.CALLS_PER_TURN} calls per turn"
        )

    if completion.calls and task.phase != "wrap_up":
        callable_now = [] if agent.tool_choice == "none" else tools
        planned = await asyncio.gather(
            *(
                _plan(callable_now, agent.guard.result, contexts, f"{task.step}-{n}", call)
                for n, call in enumerate(completion.calls, 1)
            )
        )
        message.calls, turn.plans = [call for call, _ in planned], [plan for _, plan in planned]
        if (
            children := sum(bool(p.policy and p.policy.agent) for p in turn.plans)
        ) > limits.CHILDREN_PER_TURN:
            return _over_limit(turn, f"{children} calls of agents; the limit is {limits.CHILDREN_PER_TURN}")
    elif agent.output:
        _check_output(agent.output, turn)
    size, planned_size = len(message.to_json()), len(turn.to_json())
    if size > limits.TURN_BYTES:
        return _over_limit(turn, f"{size:,} bytes; the limit is {limits.TURN_BYTES:,} bytes per turn")
    if planned_size > limits.PLANNED_TURN_BYTES:
        return _over_limit(turn, "arguments that are too large to store once their defaults are filled in")

    # The vendor's own form of the turn is kept only while it says what the transcript says.
    unchanged = [(c.name, c.arguments) for c in message.calls] == [
        (c.name, c.arguments) for c in completion.calls
    ]
    room = min(limits.TURN_BYTES - size, limits.PLANNED_TURN_BYTES - planned_size)
    if unchanged and completion.native and len(completion.native.to_json()) <= room:
        message.native = completion.native
    return turn


def _over_limit(turn: Turn, what: str) -> Turn:
    turn.message.calls, turn.plans, turn.output, turn.stop = [], [], None, "over_limit"
    turn.problem = f"Your last turn had {what}. Nothing in it was run. Do less at a time."
    return turn


def _check_output(model: type[BaseModel], turn: Turn) -> None:
    try:
        output = model.model_validate_json(unfenced(turn.message.text)).model_dump(mode="json", by_alias=True)
        limits.require_plain_json("answer", output, limits.TURN_BYTES)
        turn.output = output
    except Exception as error:  # the model's validators are user code, and may raise anything
        fault = explain(error) if isinstance(error, ValidationError) else message_of(error)
        turn.stop = "invalid_output"
        turn.problem = f"Your answer does not fit the schema: {fault}. Answer again with only the JSON."


async def _plan(
    tools: list[AnyTool], guard: TextHook | None, contexts: Contexts, place: str, wire: WireCall
) -> tuple[ToolCall, Plan]:
    name = well_formed(clip(wire.name, limits.NAME_CHARS))
    oversized = len(wire.arguments) > limits.ARGUMENT_BYTES
    written = well_formed(clip(wire.arguments, limits.NOTE_CHARS) if oversized else wire.arguments)
    call = ToolCall(
        id=f"{place}-{digest(name, written)[:12]}",
        wire_id=well_formed(clip(wire.wire_id, 500)),
        name=name,
        arguments=written,
    )
    tool = next((tool for tool in tools if tool.name == name), None)
    if tool is None:
        known = clip(", ".join(tool.name for tool in tools), limits.NOTE_CHARS) or "none"
        return call, Plan(problem=f"There is no tool named {name!r}. The tools are: {known}.")
    return call, await plan_call(
        tool, partial(read_arguments, tool, wire.arguments), guard, contexts, call.id
    )


def read_arguments(tool: AnyTool, written: str) -> tuple[Arguments, Any, bool]:
    """What `values.validate` gives, and whether it took a repair. Sound arguments are never changed."""
    try:
        return *values.validate(tool, arguments.parse(written)), False
    except arguments.InvalidArguments:
        mended = tool.declaration.parameters.schema.unquoted(arguments.parse(repaired(written)))
        return *values.validate(tool, mended), True
