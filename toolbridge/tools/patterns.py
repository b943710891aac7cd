r"""JSON Schema's patterns, read with `regex`, since Python's `re` lacks such parts as `\p{L}`."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import regex
from jsonschema import FormatChecker, ValidationError

Keyword = Callable[[Any, Any, Any, dict[str, Any]], Iterator[ValidationError]]

PATTERN_FORMAT = FormatChecker(formats=())
PATTERN_FORMAT.checks("regex", raises=regex.error)(
    lambda text: not isinstance(text, str) or bool(regex.compile(text))
)


def pattern_keywords(standard: dict[str, Keyword]) -> dict[str, Keyword]:
    """Replacements for each of a validator's keywords that reads a pattern."""
    by_name = standard.keys() & {"patternProperties", "additionalProperties", "unevaluatedProperties"}
    return {"pattern": _pattern} | {name: _with_names_matched(name, standard[name]) for name in by_name}


def _pattern(
    validator: Any, pattern: str, instance: Any, schema: dict[str, Any]
) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not regex.search(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _with_names_matched(name: str, keyword: Keyword) -> Keyword:
    """Hand the keyword a schema in which each pattern for property names is the list of those it matches."""

    def check(validator: Any, value: Any, instance: Any, schema: dict[str, Any]) -> Iterator[ValidationError]:
        if isinstance(instance, dict) and "patternProperties" in schema:
            matched = {
                rf"^{re.escape(key)}\Z": {"allOf": applying}
                for key in instance
                if (
                    applying := [
                        sub for each, sub in schema["patternProperties"].items() if regex.search(each, key)
                    ]
                )
            }
            schema = {**schema, "patternProperties": matched}
        return keyword(validator, schema[name], instance, schema)

    return check
