"""Declaring several effects that happen whole or are taken back."""

import dataclasses
import inspect
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import anyio.to_thread

from toolbridge.records import limits
from toolbridge.records.base import Arguments

from .approval import Approval, RunHook
from .context import Pending, RunContext, ToolContext
from .schema import Schema
from .tool import AnyTool, Tool

_ANNOTATIONS = ("description", "title")


class Saga(Tool[..., Any]):
    """One tool to the model. Its steps run in order, and if one fails those before it are undone."""

    def __init__(
        self,
        name: str,
        steps: Sequence[AnyTool],
        *,
        description: str | None = None,
        approval: bool | Approval[Any] | None = None,
    ) -> None:
        async def begin(args: object, ctx: ToolContext) -> Pending:
            """Its attempt only passes the checks that every call must. The run then opens each step."""
            return Pending("")

        if not (isinstance(steps, list | tuple) and all(isinstance(step, Tool) for step in steps)):
            raise TypeError(f"Saga {name!r}: steps must be a list of tools.")
        switches = [step.declaration.enabled for step in steps if step.declaration.enabled]
        super().__init__(
            begin,
            name,
            description or "In order: " + " ".join(step.description.splitlines()[0] for step in steps),
            partial(_MergedParameters, steps),
            {
                "effect": "idempotent",
                "approval": approval,
                "enabled": partial(_all_on, switches) if switches else None,
            },
        )
        self.declaration = dataclasses.replace(self.declaration, steps=tuple(steps))


async def _all_on(switches: list[RunHook[bool]], ctx: RunContext) -> bool:
    for switch in switches:
        on = await anyio.to_thread.run_sync(switch, ctx)
        if (await on if inspect.isawaitable(on) else on) is not True:
            return False
    return True


def share_of(step: AnyTool, args: Arguments) -> Arguments:
    """The part of a saga's arguments that a step takes."""
    return {name: value for name, value in args.items() if name in step.schema.get("properties", ())}


class _MergedParameters:
    """Hooks get each step's parameters as attributes."""

    takes_context = True

    def __init__(self, steps: Sequence[AnyTool]) -> None:
        _check_steps(steps)
        self._steps = steps
        merged: dict[str, Any] = {"type": "object", "properties": _merged(steps, "properties", "parameter")}
        merged["required"] = list(
            dict.fromkeys(name for step in steps for name in step.schema.get("required", ()))
        )
        if definitions := _merged(steps, "$defs", "type"):
            merged["$defs"] = definitions
        self.schema = Schema(merged | {"additionalProperties": False})

    def build(self, args: Arguments) -> SimpleNamespace:
        built = [step.declaration.parameters.build(share_of(step, args)) for step in self._steps]
        fields = [value if isinstance(value, dict) else vars(value) for value in built]
        return SimpleNamespace(
            **{name: item for each in fields for name, item in each.items()}, _of_steps=built
        )

    def show(self, value: SimpleNamespace) -> Arguments:
        built = vars(value)["_of_steps"]
        shown = (
            step.declaration.parameters.show(each) for step, each in zip(self._steps, built, strict=True)
        )
        return {name: item for each in shown for name, item in each.items()}

    def bind(self, value: object, ctx: ToolContext) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (value, ctx), {}


def _check_steps(steps: Sequence[AnyTool]) -> None:
    if not 0 < len(steps) <= limits.SAGA_STEPS:
        raise ValueError(f"a saga has 1 to {limits.SAGA_STEPS} steps")
    if len({step.name for step in steps}) < len(steps):
        raise ValueError("two of its steps have the same name")
    for step in steps:
        declared = step.declaration
        if declared.agent or declared.steps:
            raise ValueError(f"its step {step.name!r} must be a plain tool, and not an agent or a saga")
        if declared.effect != "read" and declared.undo is None and step is not steps[-1]:
            raise ValueError(f"its step {step.name!r} has no undo, so it must come last")


def _merged(steps: Sequence[AnyTool], section: str, noun: str) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    first: dict[str, str] = {}
    for step in steps:
        for name, schema in step.schema.get(section, {}).items():
            if _bare(merged.setdefault(name, schema)) != _bare(schema):
                raise ValueError(
                    f"its steps {first[name]!r} and {step.name!r} declare the {noun} {name!r} differently"
                )
            first.setdefault(name, step.name)
    return merged


def _bare(schema: object) -> object:
    return {k: v for k, v in schema.items() if k not in _ANNOTATIONS} if isinstance(schema, dict) else schema
