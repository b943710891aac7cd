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
    def __init__(self, declared: dict[str, Any], *, generated: bool = False) -> None:
        """A `generated` schema is pydantic's. In any other, nested objects stay as open as written."""
        if not isinstance(declared, dict) or declared.get("type", "object") != "object":
            raise ValueError('its schema must describe an object: {"type": "object", "properties": {...}}')
        self.exported = {"type": "object", **copy.deepcopy(declared)}
        kind = validators.validator_for(self.exported, default=Draft202012Validator)
        if not generated:
            try:
                kind.check_schema(self.exported)
            except SchemaError as error:
                raise ValueError(f"its schema is invalid at {error.json_path}: {error.message}") from None
        else:  # pydantic checks patterns, in a dialect that Python's `re` may not read
            kind = validators.extend(kind, {"pattern": lambda *_: None})  # type: ignore[no-untyped-call]

        dialect = specification_with(self.exported.get("$schema", ""), default=DRAFT202012)

        def walk(node: Any) -> Iterator[dict[str, Any]]:
            if isinstance(node, dict):
                yield node
                for child in dialect.subresources_of(node):
                    yield from walk(child)

        resolver = Registry().resolver_with_root(dialect.create_resource(self.exported))
        for node in list(walk(self.exported)):
            node.pop("title", None)
            if generated and "properties" in node:
                node.setdefault("additionalProperties", False)
            try:
                resolver.lookup(node.get("$ref", "#"))
            except Unresolvable:
                raise ValueError(f"its $ref {node['$ref']!r} is not in the schema; none is fetched") from None
        self._validator = kind(_closed(self.exported), registry=Registry())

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


def _closed(root: dict[str, Any]) -> dict[str, Any]:
    """Refuse parameters that the schema does not name, unless it says that it takes them."""
    if root.keys() & _OPENERS:
        return root
    if root.keys() & _COMBINERS:  # subschemas name some of them, which `additionalProperties` cannot see
        return {**root, "unevaluatedProperties": False}
    root.setdefault("properties", {})
    root["additionalProperties"] = False
    return root
