"""Checking an edit against its tool's schema, in words for a reviewer. A worker words faults for a model."""

from collections.abc import Collection
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from toolbridge.errors import ToolbridgeError
from toolbridge.records.base import Arguments
from toolbridge.tools.patterns import pattern_keywords

_TYPES = {
    "integer": "a whole number, with no decimal point",
    "number": "a number, such as 1234.5",
    "string": "text",
    "boolean": "true or false",
    "array": "a list",
    "object": "a group of named values",
    "null": "empty",
}
_LIMITS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "is too short: the least is {} characters",
    "maxLength": "is too long: the most is {} characters",
    "minItems": "has too few items: the least is {}",
    "maxItems": "has too many items: the most is {}",
    "uniqueItems": "must not hold an item twice",
    "const": "must be {}",
    "required": "lacks a value that it needs",
    "additionalProperties": "holds a value that the tool does not take",
}


def require_fit(args: Arguments, schema: dict[str, Any], touched: Collection[tuple[str, ...]]) -> None:
    kind = validators.validator_for(schema, default=Draft202012Validator)
    # JSON Schema takes 20.00 for 20. In a field of cents, whoever typed it meant a hundred times that.
    strict = kind.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)
    kind = validators.extend(kind, pattern_keywords(kind.VALIDATORS), type_checker=strict)  # type: ignore[no-untyped-call]
    faults = [
        _worded(_likeliest(error))
        for error in kind(schema, registry=Registry()).iter_errors(args)
        if any(path[: len(error.path)] == tuple(error.path)[: len(path)] for path in touched)
    ]
    if faults:
        raise ToolbridgeError(" ".join(list(dict.fromkeys(faults))[:5]))


def _likeliest(error: ValidationError) -> ValidationError:
    """Of a union's faults, that of a member which has the value's type."""
    others = [fault for fault in error.context if fault.validator != "type" or fault.path]
    return _likeliest((others or error.context)[0]) if error.context else error


def _worded(error: ValidationError) -> str:
    name = ".".join(map(str, error.absolute_path)) or "The call"
    rule: Any = error.validator_value
    if error.validator == "type":
        kinds = [rule] if isinstance(rule, str) else rule
        return f"{name} must be {' or '.join(_TYPES[kind] for kind in kinds)}."
    if error.validator == "enum":
        return f"{name} must be one of: {', '.join(map(str, rule))}."
    fault = _LIMITS.get(str(error.validator), "is not in the form that this field takes")
    return f"{name} {fault.format(rule)}."
