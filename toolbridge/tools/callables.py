"""Seeing through partials, methods, decorators and callable objects to the function that a tool runs."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

METHOD_ADVICE = (
    "it is a method, so leave it undecorated and declare it once you have its object, "
    "as in tool(effect='read')(shop.lookup)"
)


class Target:
    """What is known of a callable. `inspect.signature` would offer a partial's bound arguments again."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._layers = list(_layers(fn))
        # A decorator can state its own parameters, and then what lies beneath it binds none by position.
        stated = (n for n, layer in enumerate(self._layers) if _states_parameters(layer))
        *self._outer, self._function = self._layers[: next(stated, len(self._layers)) + 1]

    @property
    def name(self) -> str:
        named = next(
            layer for layer in self._layers if not isinstance(layer, functools.partial) or _named(layer)
        )
        return getattr(named, "__name__", type(named).__name__)

    @property
    def doc(self) -> str:
        """The outermost docstring. An object's class speaks only if its `__call__` does not."""
        if any(map(_is_object, self._layers)):
            docs = [inspect.cleandoc(layer.__doc__ or "") for layer in reversed(self._layers)]
        else:
            docs = [inspect.getdoc(layer) or "" for layer in self._layers]
        return next((doc for doc in docs if doc and doc != inspect.getdoc(functools.partial)), "")

    @property
    def only_yields(self) -> bool:
        """Whether a call surely runs none of the body. The application's own decorator may collect it."""
        for layer in self._layers:
            if inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer):
                return True
            if inspect.isfunction(layer) and layer.__globals__.get("__name__") != "contextlib":
                break
        return False

    @property
    def returns(self) -> Any:
        """Its annotation, or `Any`."""
        try:
            written = inspect.signature(self._function).return_annotation
            return (
                Any if written is inspect.Signature.empty else self._resolved({"return": written})["return"]
            )
        except (TypeError, ValueError, AttributeError):  # it may name what is imported only for type checking
            return Any

    def may_return(self, kind: type) -> bool:
        """As far as its annotation says, alone or in a union or a list."""
        return _mentions(self.returns, kind)

    def open_parameters(self) -> dict[str, inspect.Parameter]:
        """The parameters that nothing has bound, with their annotations resolved."""
        by_position = sum(
            len(layer.args) if isinstance(layer, functools.partial) else inspect.ismethod(layer)
            for layer in self._outer
        )
        partials = [layer for layer in self._layers if isinstance(layer, functools.partial)]
        by_name = {name for each in partials for name in each.keywords}
        declared = list(inspect.signature(self._function).parameters.values())
        if declared and declared[0].name in ("self", "cls") and not by_position and _in_class(self._function):
            raise TypeError(METHOD_ADVICE)
        unbound = [parameter for parameter in declared[by_position:] if parameter.name not in by_name]
        for parameter in unbound:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"parameter {parameter.name!r} cannot be passed by name")
            if parameter.annotation is parameter.empty:
                raise TypeError(f"parameter {parameter.name!r} has no type annotation")
        hints = self._resolved({parameter.name: parameter.annotation for parameter in unbound})
        return {parameter.name: parameter.replace(annotation=hints[parameter.name]) for parameter in unbound}

    def _resolved(self, annotations: dict[str, Any]) -> dict[str, Any]:
        """Only these, since a bound parameter's type may be imported for type checking alone."""
        function = inspect.unwrap(self._function)
        scope = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
        try:
            return typing.get_type_hints(
                SimpleNamespace(__annotations__=annotations), scope, include_extras=True
            )
        except NameError as error:
            raise TypeError(f"an annotation cannot be resolved: {error}") from None


def _mentions(hint: object, kind: type) -> bool:
    return hint is kind or any(_mentions(part, kind) for part in typing.get_args(hint))


def _layers(fn: Any) -> Iterator[Any]:
    """The callable, then each one that it passes the call on to."""
    yield fn
    if isinstance(fn, functools.partial):
        yield from _layers(fn.func)
    elif inspect.ismethod(fn):
        yield from _layers(fn.__func__)
    elif hasattr(fn, "__wrapped__"):
        yield from _layers(fn.__wrapped__)
    elif _is_object(fn):
        yield from _layers(fn.__call__)


def _states_parameters(layer: object) -> bool:
    return hasattr(layer, "__signature__") and not inspect.ismethod(layer)


def _named(layer: object) -> bool:
    return hasattr(layer, "__name__")


def _is_object(layer: object) -> bool:
    return not _named(layer) and not isinstance(layer, functools.partial)


def _in_class(function: Any) -> bool:
    return "." in getattr(function, "__qualname__", "").rpartition("<locals>.")[2]
