"""Declaring a tool."""

import functools
import inspect
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, get_args, overload

from toolbridge.records import limits
from toolbridge.records.base import Arguments
from toolbridge.records.calls import Effect, Policy

from .approval import Approval, Hook
from .options import require_count, require_duration, require_hook
from .parameters import Parameters, SchemaParameters, TypedParameters

P = ParamSpec("P")
R = TypeVar("R")

# `auto`, `none` and `required` would be mistaken for a `tool_choice`; the prefixes are activity names.
_LEGAL_NAME = re.compile(r"(?!(auto|none|required)$|toolbridge\.|__temporal)[\w.:/-]{1,128}")
# Seven outlast a frozen worker, which holds one attempt and can swallow one in each of its five polls.
_DEFAULT_ATTEMPTS = {"read": 3, "idempotent": 7, "once": 3}


class ToolOptions(TypedDict, total=False):
    effect: Effect
    approval: bool | Approval | None
    reconcile: Hook[object] | None
    settle: timedelta | None
    key: Hook[object] | None
    queue: str | None
    timeout: timedelta
    attempts: int | None
    max_result_chars: int
    strict: bool


@dataclass(frozen=True, kw_only=True)
class _Options:
    effect: Effect = "once"
    approval: bool | Approval | None = None
    reconcile: Hook[object] | None = None
    settle: timedelta | None = None
    key: Hook[object] | None = None
    queue: str | None = None
    timeout: timedelta = timedelta(seconds=30)
    attempts: int | None = None
    max_result_chars: int = 4_000
    strict: bool = False

    def __post_init__(self) -> None:
        if self.effect not in get_args(Effect):
            raise ValueError(f"effect must be 'read', 'idempotent' or 'once', not {self.effect!r}")
        if not isinstance(self.approval, bool | Approval | None):
            raise TypeError("approval must be True or an Approval; pass a condition as Approval(when=...)")
        if self.effect == "read" and (self.key or self.reconcile):
            raise ValueError("key and reconcile are for tools with effects, and this one is a read")
        if self.settle is not None:
            if self.reconcile is None:
                raise ValueError("settle means nothing without reconcile")
            if self.settle != timedelta(0):
                require_duration("settle", self.settle)
        if self.queue is not None and not (
            isinstance(self.queue, str) and 0 < len(self.queue.strip()) <= 200
        ):
            raise ValueError(f"queue must be a task queue's name, not {self.queue!r}")
        require_hook("key", self.key)
        require_hook("reconcile", self.reconcile)
        require_duration("timeout", self.timeout)
        require_count("attempts", 1 if self.attempts is None else self.attempts, most=100)
        require_count("max_result_chars", self.max_result_chars, most=limits.RESULT_CHARS)


class Tool(Generic[P, R]):
    """A function that models may call. Make one with `@tool` or `Tool.from_schema`."""

    _resource: AbstractAsyncContextManager[object] | None = None
    """What a worker holds for as long as it serves the tool."""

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
            if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
                raise TypeError("it yields; a tool returns its result")
            if unknown := options.keys() - ToolOptions.__annotations__:
                raise TypeError(f"it has no option {min(unknown)!r}")
            self._options = declared = _Options(**options)
            self._parameters = parameters()
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Tool {name!r}: {str(error).rstrip('.')}.") from None
        self.name = name
        self.description = description.strip()
        self._fn = fn
        self._approval = Approval() if declared.approval is True else declared.approval or None
        self._policy = Policy(
            effect=declared.effect,
            gated=self._approval is not None,
            timeout=declared.timeout,
            attempts=declared.attempts or _DEFAULT_ATTEMPTS[declared.effect],
            max_result_chars=declared.max_result_chars,
            queue=declared.queue,
            reconciles=declared.reconcile is not None,
            settle=declared.settle,
        )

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
        return self._parameters.schema.exported

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._fn(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


AnyTool = Tool[..., Any]


@overload
def tool(fn: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Any:
    """Declare a function as a tool. Its docstring is the description that the model reads."""

    def declare(fn: Callable[P, R]) -> Tool[P, R]:
        if not callable(fn):
            raise TypeError(f"@tool takes its options by name, as in @tool(effect='read'), not {fn!r}.")
        text = description or inspect.getdoc(fn)
        return Tool(fn, name or fn.__name__, text, lambda: TypedParameters(fn), options)

    return declare if fn is None else declare(fn)
