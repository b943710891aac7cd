"""Undoing the nulls that OpenAI's strict mode writes for properties that the model would leave out."""

from typing import Any

from toolbridge.records.text import compact_json

from ..wire_json import Json, parse_arguments
from .tree import allows_null, alternatives, literals


def without_padding(arguments: str, schema: Json) -> str:
    """Arguments that hold no padding, or are broken, stay exactly as they were written."""
    value = parse_arguments(arguments) if "null" in arguments else None
    if value is None:
        return arguments
    stripped = _stripped(value, [schema], schema)
    return arguments if stripped == value else compact_json(stripped)


def _stripped(value: Any, schemas: list[Any], root: Json) -> Any:
    if isinstance(value, list):
        items = [shape["items"] for shape in alternatives(schemas, root) if "items" in shape]
        return [_stripped(item, items, root) for item in value]
    if not isinstance(value, dict):
        return value
    shapes = [shape for shape in alternatives(schemas, root) if "properties" in shape]
    shapes = [shape for shape in shapes if _fits(value, shape, root)] or shapes
    result = {}
    for name, item in value.items():
        owners = [shape for shape in shapes if name in shape["properties"]]
        declared = [shape["properties"][name] for shape in owners]
        is_padding = (
            item is None
            and any(name not in shape.get("required", []) for shape in owners)
            and not any(allows_null(sub, root) for sub in declared)
        )
        if not is_padding:
            result[name] = _stripped(item, declared, root)
    return result


def _fits(value: Json, shape: Json, root: Json) -> bool:
    """Whether this is the branch of a union that the model wrote: it has all its keys, and its tags."""
    properties = shape["properties"]
    return value.keys() == properties.keys() and all(
        item is None or _may_be(item, properties[name], root) for name, item in value.items()
    )


def _may_be(item: Any, schema: Any, root: Json) -> bool:
    if not isinstance(schema, dict):
        return True
    allowed = literals(alternatives([schema], root)[-1] if "$ref" in schema else schema)
    return allowed is None or item in allowed
