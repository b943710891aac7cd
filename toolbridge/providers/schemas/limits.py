"""The confirmed limits on strict schemas."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from ..wire_json import Json
from .tree import DEFINITIONS, children, descendants, resolve, types


def openai_obstacle(schema: Json) -> str | None:
    if _levels(schema, schema, {}) > 10:
        return "objects nest more than 10 deep"
    if sum(len(sub.get("properties", {})) for sub in descendants(schema)) > 5_000:
        return "there are more than 5,000 properties"
    return None


def anthropic_obstacle(schema: Json) -> str | None:
    references = {reference: _references(resolve(reference, schema)) for reference in _references(schema)}
    try:
        TopologicalSorter(references).prepare()
    except CycleError:
        return "the schema is recursive"
    return None


def anthropic_excesses(strict_schemas: list[Json]) -> Iterator[str]:
    """Anthropic counts over all the strict tools of a request."""
    parameters = [
        (name in owner.get("required", []), parameter)
        for schema in strict_schemas
        for owner in descendants(schema)
        for name, parameter in owner.get("properties", {}).items()
    ]
    unions = sum("anyOf" in parameter or len(types(parameter)) > 1 for _, parameter in parameters)
    for what, count, limit in (
        ("strict tools", len(strict_schemas), 20),
        ("optional parameters in strict tools", sum(not required for required, _ in parameters), 24),
        ("union parameters in strict tools", unions, 16),
    ):
        if count > limit:
            yield f"takes at most {limit} {what}, and there are {count}"


def _references(schema: Json) -> set[str]:
    return {sub["$ref"] for sub in descendants(schema) if "$ref" in sub}


def _levels(schema: Json, root: Json, known: dict[str, int]) -> int:
    if reference := schema.get("$ref"):
        if reference not in known:
            known[reference] = 0  # recursion adds no levels
            known[reference] = _levels(resolve(reference, root), root, known)
        return known[reference]
    used = children({keyword: value for keyword, value in schema.items() if keyword not in DEFINITIONS})
    return ("properties" in schema) + max((_levels(child, root, known) for child in used), default=0)
