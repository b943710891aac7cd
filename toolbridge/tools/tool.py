"""Declaring a tool."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack, cast, overload

from toolbridge.records.base import Arguments
from toolbridge.records.undo import undo_name

from .approval import Args, Untyped
from .callables import METHOD_ADVICE, Target
from .context import ToolContext
from .declaration import Declaration, OptionsFor, ToolOptions
from .options import LONGEST, require_hook
from .parameters import Parameters, SchemaParameters, TypedParameters
from .undo import Undo

P = ParamSpec("P")
R = TypeVar("R")

# `auto`, `none` and `required` would be mistaken for a `tool_choice`; the prefixes are activity names.
_LEGAL_NAME = re.compile(r"(?!(auto|none|required)$|toolbridge\.|__temporal)[\w.:/-]{1,128}")


class Tool(Generic[P, R]):
    """A function that models may call. Make one with `@tool` or `Tool.from_schema`."""

    def __init__(
        self,
        fn: Callable[P, R],
        name: str,
        description: str | None,
        parameters: Callable[[], Parameters],
        options: ToolOptions,
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        try:
            if not _LEGAL_NAME.fullmatch(name):
                raise ValueError("its name must be 1 to 128 letters, digits or _ . : / - and not reserved")
            if not description or not description.strip():
                raise ValueError("it has no description; write a docstring or pass description=")
            if Target(fn).only_yields:
                raise TypeError("it yields; a tool returns its result")
            if unknown := options.keys() - OptionsFor.__annotations__:
                raise TypeError(f"it has no option {min(unknown)!r}")
            self.declaration = Declaration(fn=fn, parameters=parameters(), **options)
            self._undo = self._undo_tool(name)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Tool {name!r}: {str(error).rstrip('.')}.") from None
        self.name = name
        self.description = description.strip()

    def _undo_tool(self, name: str) -> "AnyTool | None":
        """An undo is an ordinary tool, which no model is offered. Its key names the effect that it undoes."""
        declared = self.declaration
        if declared.undo is None:
            return None
        undo = declared.undo if isinstance(declared.undo, Undo) else Undo(declared.undo)
        options: ToolOptions = {
            "effect": undo.effect,
            "approval": undo.approval,
            "reconcile": undo.reconcile,
            "key": lambda args, ctx: "",  # never called: the run says which effect it is
            "remember": LONGEST,
            "queue": declared.queue,
            "timeout": declared.timeout,
        }
        made: AnyTool = Tool(undo.function, undo_name(name), "An undo.", lambda: declared.parameters, options)
        made.declaration = dataclasses.replace(made.declaration, undoes=self)
        return made

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        schema: dict[str, Any],
        fn: Callable[[Arguments, Any], Any],
        **options: Unpack[ToolOptions],
    ) -> "Tool[..., Any]":
        """Declare a tool by a JSON Schema. `fn(args, ctx)` gets the arguments as the model wrote them."""
        require_hook(f"Tool {name!r}: fn", fn)
        return Tool(fn, name, description, lambda: SchemaParameters(schema), options)

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the arguments, before any vendor's translation."""
        return self.declaration.parameters.schema.exported

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, self.declaration.fn(*args, **kwargs))

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


AnyTool = Tool[..., Any]


def with_parts(tool: AnyTool) -> list[AnyTool]:
    """The tool, and those that a run may open for it: its steps, and each undo."""
    parts = [tool, *tool.declaration.steps]
    return [*parts, *(undo for part in parts if (undo := part._undo))]  # noqa: SLF001


class _Declares(Generic[Args]):
    """For type checkers: if a tool's hooks take a model, then so must its function."""

    @overload
    def __call__(self: "_Declares[Untyped] | _Declares[object]", fn: Callable[P, R], /) -> Tool[P, R]: ...
    @overload
    def __call__(self, fn: Callable[Concatenate[Args, P], R], /) -> Tool[Concatenate[Args, P], R]: ...
    @overload
    def __call__(
        self, fn: Callable[Concatenate[ToolContext, Args, P], R], /
    ) -> Tool[Concatenate[ToolContext, Args, P], R]: ...
    def __call__(self, fn: Any, /) -> Any: ...


@overload
def tool(fn: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[OptionsFor[Args]]
) -> _Declares[Args]: ...
def tool(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Any:
    """Declare a callable as a tool. Its docstring is the description that the model reads."""

    def declare(fn: Callable[P, R]) -> Tool[P, R]:
        if isinstance(fn, classmethod):
            raise TypeError(f"Tool {fn.__name__!r}: {METHOD_ADVICE}.")
        if not callable(fn):
            raise TypeError(f"@tool takes its options by name, as in @tool(effect='read'), not {fn!r}.")
        target = Target(fn)
        return Tool(
            fn, name or target.name, description or target.doc, lambda: TypedParameters(target), options
        )

    return declare if fn is None else declare(fn)
