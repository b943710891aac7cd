"""Arguments on their way into a tool, and results on their way out."""

import json
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_json

from toolbridge.records import limits
from toolbridge.records.base import Arguments, digest
from toolbridge.records.text import well_formed
from toolbridge.records.undo import TOO_LARGE, kept

from .arguments import InvalidArguments
from .callables import Target
from .context import ToolError
from .tool import AnyTool

_ANY: TypeAdapter[Any] = TypeAdapter(Any)
_Bytes = bytes | bytearray | memoryview


def validate(tool: AnyTool, written: Arguments) -> tuple[Arguments, Any]:
    """Check arguments that came from outside. Returns them as they are recorded, and as hooks get them.

    What is recorded has its defaults filled in, so that a reviewer, a key and every attempt see one set
    of values.
    """
    parameters = tool.declaration.parameters
    parameters.schema.check(written)  # JSON's own types: pydantic alone would take `true` or "1" for 1
    value = parameters.build(written)
    shown = _without_added_nulls(parameters.show(value), written)
    try:
        limits.require_plain_json("argument object", shown, limits.ARGUMENT_BYTES)
        faithful = parameters.build(shown) == value
    except ValueError:
        faithful = False
    if faithful:
        return shown, value
    if tool.declaration.may_be_reviewed:
        raise InvalidArguments(
            "This tool's parameter types change or hide these values, so a reviewer cannot be shown what "
            "it would receive. Its developer must mend that."
        )
    return written, value


def rebuild(tool: AnyTool, recorded: Arguments) -> Any:
    """The value for recorded arguments, by a worker whose declaration of the tool may be newer."""
    value = tool.declaration.parameters.build(recorded)
    if tool.declaration.may_be_reviewed:
        received = _without_added_nulls(tool.declaration.parameters.show(value), recorded)
        if _unordered(received) != _unordered(recorded):
            raise InvalidArguments("The tool has changed, and would not receive the reviewed values.")
    return value


def _without_added_nulls(shown: Any, written: Any) -> Any:
    """Leave omitted optional fields omitted: a tool that patches would read `null` as "clear this"."""
    if isinstance(shown, dict) and isinstance(written, dict):
        kept = {name: item for name, item in shown.items() if item is not None or name in written}
        return {name: _without_added_nulls(item, written.get(name)) for name, item in kept.items()}
    if isinstance(shown, list) and isinstance(written, list) and len(shown) == len(written):
        return [_without_added_nulls(*pair) for pair in zip(shown, written, strict=True)]
    return shown


def _unordered(value: object) -> object:
    """A set is shown as a list, in an order that differs between processes."""
    if isinstance(value, dict):
        return {name: _unordered(item) for name, item in value.items()}
    return sorted(digest(_unordered(item)) for item in value) if isinstance(value, list) else value


def render(result: object) -> str:
    """Never raises: the effect has happened, whatever the tool returned."""
    try:
        text = _text_of(result)
    except Exception:
        text = f"(The tool succeeded, but its {type(result).__name__} result cannot be shown.)"
    return well_formed(text)


def stored(result: object) -> str:
    """The result as it is kept for an undo or a later step."""
    return kept(json.dumps(result) if isinstance(result, str) else render(result))


def restored(tool: AnyTool | None, result: str | None) -> Any:
    """As the type that the tool says it returns. A callback or a person may have given something else."""
    if result is None:
        return None
    if result == TOO_LARGE:
        raise ToolError(
            f"A result that it needs was over {limits.KEPT_RESULT_BYTES:,} bytes, and is not kept."
        )
    for kind in (Target(tool.declaration.fn).returns if tool else Any, Any):
        with suppress(ValueError, PydanticUserError):
            return TypeAdapter(kind).validate_json(result)
    return result


def is_binary(result: object) -> bool:
    """Whether the whole of a result is bytes that are not text, of which a model can be shown nothing."""
    return isinstance(result, _Bytes) and _decoded(result) is None


def _text_of(result: object) -> str:
    if isinstance(result, str):
        return result
    if isinstance(result, _Bytes):
        return _shown(result)
    try:
        return to_json(result, fallback=str, inf_nan_mode="strings").decode()
    except Exception:  # it holds binary data, a lone surrogate or itself
        with suppress(Exception):
            return json.dumps(
                _ANY.dump_python(result), default=_shown, ensure_ascii=False, separators=(",", ":")
            )
    return repr(result)


def _shown(value: object) -> str:
    if not isinstance(value, _Bytes):
        return str(value)
    text = _decoded(value)
    return f"[binary data of size {len(value):,}, which cannot be shown]" if text is None else text


def _decoded(data: _Bytes) -> str | None:
    try:
        return str(data, "utf-8")
    except UnicodeDecodeError:
        return None
