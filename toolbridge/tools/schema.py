"""A tool's JSON Schema: the form that models read, and the check that arguments must pass."""

import copy
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from toolbridge.records.base import Arguments
from toolbridge.records.text import clip

from .arguments import InvalidArguments

_COMBINERS = {"allOf", "anyOf", "oneOf", "$ref", "if", "not", "dependentSchemas", "dependencies"}
_OPENERS = {"additionalProperties", "patternProperties", "unevaluatedProperties"}


class Schema:
    def __init__(self, declared: dict[str, Any], *, check_patterns: bool = True) -> None:
        """`check_patterns=False` leaves patterns to pydantic, whose dialect Python's `re` may not read."""
        if not isinstance(declared, dict) or declared.get("type", "object") != "object":
            raise ValueError('its schema must describe an object: {"type": "object", "properties": {...}}')
        self.exported = {"type": "object", **copy.deepcopy(declared)}
        kind = validators.validator_for(self.exported, default=Draft202012Validator)
        if check_patterns:
            try:
                kind.check_schema(self.exported)
            except SchemaError as error:
                raise ValueError(f"its schema is invalid at {error.json_path}: {error.message}") from None
        else:
            kind = validators.extend(kind, {"pattern": lambda *_: None})  # type: ignore[no-untyped-call]

        dialect = specification_with(self.exported.get("$schema", ""), default=DRAFT202012)

        def walk(node: Any) -> Iterator[dict[str, Any]]:
            if isinstance(node, dict):
                yield node
                for child in dialect.subresources_of(node):
                    yield from walk(child)

        nodes = list(walk(self.exported))
        resolver = Registry().resolver_with_root(dialect.create_resource(self.exported))
        for node in nodes:
            node.pop("title", None)
            try:
                resolver.lookup(node.get("$ref", "#"))
            except Unresolvable:
                raise ValueError(f"its $ref {node['$ref']!r} is not in the schema; none is fetched") from None
        self._validator = kind(_closed(self.exported, nodes), registry=Registry())

    def check(self, args: Arguments) -> None:
        faults: list[str] = []
        for error in self._validator.iter_errors(args):
            fault = best_match([error])
            place = ".".join(map(str, fault.absolute_path))
            message = fault.message.replace(shown := repr(fault.instance), clip(shown, 80), 1)
            faults.append(clip(f"{place}: {message}" if place else message, 400))
            if len(faults) == 5:
                break
        if faults:
            raise InvalidArguments("; ".join(faults))


def _closed(root: dict[str, Any], nodes: list[dict[str, Any]]) -> dict[str, Any]:
    """Refuse fields that the schema does not name, unless it says that it takes them."""
    if any(len(n.get("allOf", ())) > 1 or ("properties" in n and n.keys() & _COMBINERS) for n in nodes):
        # Several subschemas name one object's fields, so none of them can be closed alone.
        return {"unevaluatedProperties": False, **root}
    if not root.keys() & _COMBINERS:
        root.setdefault("properties", {})
    for node in nodes:
        names_fields = node.get("properties") or (node is root and "properties" in node)
        if names_fields and not node.keys() & _OPENERS:
            node["additionalProperties"] = False
    return root
