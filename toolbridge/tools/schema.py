"""A tool's JSON Schema: the form that models read, and the check that arguments must pass."""

import copy
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from toolbridge.records.base import Arguments
from toolbridge.records.text import clip

from .arguments import InvalidArguments, with_decoded
from .patterns import PATTERN_FORMAT, pattern_keywords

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
                kind.check_schema(self.exported, format_checker=PATTERN_FORMAT)  # type: ignore[call-arg]
            except SchemaError as error:
                raise ValueError(f"its schema is invalid at {error.json_path}: {error.message}") from None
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
        # With `$schema` left in, a reference to the root would go back to the standard validator.
        checked = {key: value for key, value in _closed(self.exported).items() if key != "$schema"}
        self._validator = _with_patterns(kind, generated)(checked, registry=Registry())

    def unquoted(self, args: Arguments) -> Arguments:
        """With each list or object that was sent as a JSON string decoded, where no string is taken."""
        while places := {
            tuple(place) for e in self._validator.iter_errors(args) for place in _stray_texts(e)
        }:
            if (decoded := with_decoded(args, places)) == args:
                break
            args = decoded
        return args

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


@cache
def _with_patterns(kind: Any, generated: bool) -> Any:
    keywords = pattern_keywords(kind.VALIDATORS)
    if generated:  # pydantic checks patterns, in a dialect of its own
        keywords["pattern"] = lambda *_: iter(())
    return validators.extend(kind, keywords)  # type: ignore[no-untyped-call]


def _stray_texts(error: ValidationError) -> Iterator[Sequence[str | int]]:
    """Where an error finds a string in a place that takes none. A union must leave only one reading."""
    branches: dict[object, list[ValidationError]] = {}
    for inner in error.context:
        branches.setdefault(inner.relative_schema_path[0], []).append(inner)
    possible = [errors for errors in branches.values() if not any(map(_rules_out_branch, errors))]
    if isinstance(error.instance, str) and (error.validator == "type" or (branches and not possible)):
        yield error.absolute_path
    elif len(possible) == 1:
        for inner in possible[0]:
            yield from _stray_texts(inner)


def _rules_out_branch(error: ValidationError) -> bool:
    """The value has another type, or another tag."""
    depth = len(error.relative_path)
    return (error.validator == "type" and depth == 0) or (error.validator in ("const", "enum") and depth <= 1)


def _closed(root: dict[str, Any]) -> dict[str, Any]:
    """Refuse parameters that the schema does not name, unless it says that it takes them."""
    if root.keys() & _OPENERS:
        return root
    if root.keys() & _COMBINERS:  # subschemas name some of them, which `additionalProperties` cannot see
        return {**root, "unevaluatedProperties": False}
    root.setdefault("properties", {})
    root["additionalProperties"] = False
    return root
