"""From a function's signature, or a bare schema, to the values that the function is called with."""

import copy
import dataclasses
import inspect
import json
from functools import partial
from types import UnionType
from typing import Any, Protocol, Union, get_args, get_origin

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from toolbridge.records.base import Arguments, explain

from .arguments import InvalidArguments
from .callables import Target
from .context import RunContext, ToolContext
from .descriptions import DescribingSchema, annotated_text, describe, documented
from .schema import Schema


class Parameters(Protocol):
    schema: Schema
    takes_context: bool

    def build(self, args: Arguments) -> Any:
        """The `args` that hooks receive."""

    def show(self, value: Any) -> Arguments:
        """The built value as JSON again, with its defaults filled in."""

    def bind(self, value: Any, ctx: ToolContext) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Positional and keyword arguments for the tool's function."""


class SchemaParameters:
    takes_context = True

    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = Schema(schema)

    def build(self, args: Arguments) -> Arguments:
        self.schema.check(args)
        return copy.deepcopy(args)

    def show(self, value: Arguments) -> Arguments:
        return copy.deepcopy(value)

    def bind(self, value: Arguments, ctx: ToolContext) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (value, ctx), {}


class TypedParameters:
    """Typed parameters, or one pydantic model, and optionally a `ToolContext`."""

    def __init__(self, target: Target) -> None:
        parameters = target.open_parameters()
        hints = {name: parameter.annotation for name, parameter in parameters.items()}
        self._contexts = [n for n in parameters if _is_context(hints[n])]
        self.takes_context = bool(self._contexts)
        self._names = [name for name in parameters if name not in self._contexts]
        only: Any = hints[self._names[0]] if len(self._names) == 1 else None
        self._is_model = isinstance(only, type) and issubclass(only, BaseModel)
        # A dataclass, since a pydantic model could not have fields called `json`, `copy` or `schema`.
        fields = [(name, hints[name], _field(parameters[name].default)) for name in self._names]
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(
                only if self._is_model else dataclasses.make_dataclass("Arguments", fields, kw_only=True)
            )
            schema = self._adapter.json_schema(schema_generator=DescribingSchema)
        except PydanticUserError as error:
            raise TypeError(f"a parameter has no JSON form: {error.message.splitlines()[0]}") from None
        if reference := schema.pop("$ref", None):  # a model that contains itself
            schema |= copy.deepcopy(schema["$defs"][reference.rpartition("/")[2]])
        describe(schema, {name: annotated_text(hints[name]) for name in self._names})
        describe(schema, documented(target.doc))
        self.schema = Schema(schema, generated=True)

    def build(self, args: Arguments) -> Any:
        try:
            return self._adapter.validate_json(json.dumps(args), by_alias=True, by_name=True)
        except ValidationError as error:
            raise InvalidArguments(explain(error)) from None

    def show(self, value: Any) -> Arguments:
        shown: Arguments = self._adapter.dump_python(value, mode="json", by_alias=True, round_trip=True)
        return shown

    def bind(self, value: Any, ctx: ToolContext) -> tuple[tuple[Any, ...], dict[str, Any]]:
        values = {name: value if self._is_model else getattr(value, name) for name in self._names}
        return (), values | dict.fromkeys(self._contexts, ctx)


def _is_context(hint: object) -> bool:
    """`ToolContext` or `RunContext`, with or without the type of `deps`, and perhaps optional."""
    if get_origin(hint) in (Union, UnionType):
        return any(map(_is_context, get_args(hint)))
    return (get_origin(hint) or hint) in (ToolContext, RunContext)


def _field(default: object) -> Any:
    if default is inspect.Parameter.empty:
        return dataclasses.field()
    if type(default).__hash__ is None:
        return dataclasses.field(default_factory=partial(copy.deepcopy, default))
    return dataclasses.field(default=default)
