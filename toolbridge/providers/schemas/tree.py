"""Finding one's way around a JSON Schema."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from ..wire_json import Json

DEFINITIONS = ("$defs", "definitions")
UNIONS = ("anyOf", "oneOf")
COMBINATORS = (*UNIONS, "allOf")
_NAMED = ("properties", "patternProperties", "dependentSchemas", *DEFINITIONS)
_UNNAMED = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("not", "if", "then", "else", *COMBINATORS),
)


def map_children(schema: Json, path: str, change: Callable[[Any, str], Any]) -> Json:
    """A copy with each subschema changed. A property called `title`, or a default, is not a keyword."""
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NAMED and isinstance(value, dict):
            result[keyword] = {name: change(sub, f"{path}.{name}".lstrip(".")) for name, sub in value.items()}
        elif keyword in _UNNAMED:
            inner = f"{path}[]" if keyword == "items" else path
            result[keyword] = (
                [change(sub, inner) for sub in value] if isinstance(value, list) else change(value, inner)
            )
    return result


def children(schema: Json) -> list[Json]:
    found: list[Any] = []
    map_children(schema, "", lambda sub, _: found.append(sub))
    return [sub for sub in found if isinstance(sub, dict)]


def descendants(schema: Json) -> Iterator[Json]:
    yield schema
    for child in children(schema):
        yield from descendants(child)


def types(schema: Json) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def resolve(reference: str, root: Json) -> Json:
    """What a local `$ref` points at. Any other gives the schema that allows everything."""
    first, *steps = unquote(reference).split("/")
    target: Any = root if first == "#" else None
    for step in steps:
        target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target if isinstance(target, dict) else {}


def alternatives(schemas: Iterable[Any], root: Json) -> list[Json]:
    """The schemas themselves and all that their references and combinators lead to, each once."""
    found: dict[int, Json] = {}
    pending = list(schemas)[::-1]
    while pending:
        schema = pending.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            if "$ref" in schema:
                pending.append(resolve(schema["$ref"], root))
            pending += [branch for keyword in COMBINATORS for branch in schema.get(keyword, [])][::-1]
    return list(found.values())


def literals(schema: Json) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def allows_null(schema: Any, root: Json, followed: frozenset[str] = frozenset()) -> bool:
    if not isinstance(schema, dict):
        return bool(schema)
    if ("type" in schema and "null" not in types(schema)) or None not in (literals(schema) or [None]):
        return False
    reference = schema.get("$ref")
    if reference in followed or (
        reference and not allows_null(resolve(reference, root), root, followed | {reference})
    ):
        return False
    return all(
        (any if keyword in UNIONS else all)(allows_null(branch, root, followed) for branch in schema[keyword])
        for keyword in COMBINATORS
        if keyword in schema
    )
