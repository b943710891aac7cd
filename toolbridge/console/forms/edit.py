"""The edit form: fields made from a tool's schema, and changes laid over the original arguments.

A browser rounds large numbers and rewrites line ends, so untouched values never pass through a control:
it sends back the original as text, with a change for each field that was touched.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from toolbridge.errors import ToolbridgeError
from toolbridge.records.base import Arguments, digest
from toolbridge.records.text import visible
from toolbridge.tools.arguments import InvalidArguments, parse

Schema = dict[str, Any]
Mode = Literal["value", "null", "absent"]
_NUMBER_FORM = "this is not a number. Write one as 1234 or 1234.5, with no commas, spaces or units."
_LIST_FORM = "Keep the brackets and commas as they were, and put text in double quotes."


@dataclass(frozen=True)
class FormField:
    path: tuple[str, ...]
    description: str
    control: Literal["line", "lines", "number", "choice", "json"]
    text: str
    choices: dict[str, str]
    """From JSON to its label."""
    mode: Mode
    modes: list[Mode]

    @property
    def written_as(self) -> Literal["text", "json"]:
        return "text" if self.control in ("line", "lines") else "json"


class Change(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: list[str] = Field(min_length=1)
    written_as: Literal["text", "json", "null", "absent"]
    value: str = ""


def exact_json(value: object, indent: int | None = None) -> str:
    """JSON in which every character can be seen: those that draw nothing are escaped."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return "".join(char if visible(char) == char else json.dumps(char)[1:-1] for char in text)


def form_fields(args: Arguments, schema: Schema | None) -> list[FormField]:
    return list(_fields((), args, _forms(schema, schema or {}), schema or {}))


def _fields(
    path: tuple[str, ...], values: Arguments, forms: list[Schema], root: Schema
) -> Iterator[FormField]:
    shapes = [form for form in forms if "properties" in form]
    shape = shapes[0] if len(shapes) == 1 else {}  # of a union, only the values say which member it is
    properties = shape.get("properties", {})
    for name in {**properties, **values}:
        inner = _forms(properties.get(name), root)
        modes: list[Mode] = ["value"]
        if "null" in _types(inner) or values.get(name, "") is None:
            modes.append("null")
        if name not in shape.get("required", ()) or name not in values:
            modes.append("absent")
        value = values.get(name)
        if isinstance(value, dict) and value and modes == ["value"] and any("properties" in f for f in inner):
            yield from _fields((*path, name), value, inner, root)
        else:
            mode: Mode = "absent" if name not in values else "null" if value is None else "value"
            yield _field((*path, name), value, inner, mode, modes)


def _field(
    path: tuple[str, ...], value: Any, forms: list[Schema], mode: Mode, modes: list[Mode]
) -> FormField:
    types, options = _types(forms) - {"null"}, _options(forms)
    text = "" if value is None else exact_json(value, indent=2)
    control: Literal["line", "lines", "number", "choice", "json"] = "json"
    choices: dict[str, str] = {}
    if options:
        control, text = "choice", "" if value is None else exact_json(value)
        for option in [*options, value]:
            if option is not None:
                choices[exact_json(option)] = (
                    visible(option) if isinstance(option, str) else exact_json(option)
                )
    elif isinstance(value, str):
        if visible(value) == value:
            control, text = "lines" if "\n" in value or len(value) > 60 else "line", value
    elif value is None and "string" in types:
        control = "line"
    elif type(value) in (int, float) or (value is None and types and types <= {"integer", "number"}):
        control = "number"
    description = next((str(form["description"]) for form in forms if "description" in form), "")
    return FormField(path, description, control, text, choices, mode, modes)


def _forms(schema: object, root: Schema, followed: tuple[str, ...] = ()) -> list[Schema]:
    """A schema, and all that it refers to or offers as an alternative."""
    if not isinstance(schema, dict):
        return []
    forms = [schema]
    reference = schema.get("$ref", "")
    if reference.startswith("#") and reference not in followed:
        target: object = root
        for part in reference.split("/")[1:]:
            target = target.get(part) if isinstance(target, dict) else None
        forms += _forms(target, root, (*followed, reference))
    for keyword in ("anyOf", "oneOf", "allOf"):
        for member in schema.get(keyword, ()):
            forms += _forms(member, root, followed)
    return forms


def _types(forms: list[Schema]) -> set[str]:
    declared = (form["type"] for form in forms if "type" in form)
    return {name for names in declared for name in ([names] if isinstance(names, str) else names)}


def _options(forms: list[Schema]) -> list[Any]:
    """Every value that is allowed, or none if they cannot be listed."""
    options: list[Any] = []
    for form in forms:
        if "enum" in form or "const" in form:
            options += form.get("enum", [form.get("const")])
        elif (types := _types([form]) - {"null"}) == {"boolean"}:
            options += [True, False]
        elif types:
            return []
    return options


def edited(original: str, changes: list[Change]) -> Arguments:
    args = parse_object("The original arguments", original, "Reload the page.")
    before = digest(args)
    for change in changes:
        *parents, name = change.path
        holder: Any = args
        for parent in parents:
            holder = holder.get(parent)
            if not isinstance(holder, dict):
                raise ToolbridgeError(f"The arguments have no object {parent!r}.")
        match change.written_as:
            case "absent":
                holder.pop(name, None)
            case "null":
                holder[name] = None
            case "text":
                holder[name] = change.value
            case "json":
                holder[name] = _value(".".join(change.path), change.value)
    if digest(args) == before:
        raise ToolbridgeError("Nothing was changed. To run the call as it is, use Approve.")
    return args


def changes(before: Arguments, after: Arguments) -> list[tuple[str, str, str]]:
    """Each name whose value differs, with the old value and the new."""

    def shown(args: Arguments, name: str) -> str:
        return exact_json(args[name]) if name in args else "left out"

    compared = ((name, shown(before, name), shown(after, name)) for name in before | after)
    return [(name, old, new) for name, old, new in compared if old != new]


def _value(name: str, written: str) -> Any:
    try:
        json.loads(written)
    except (ValueError, RecursionError):
        hint = (
            f"this cannot be read. {_LIST_FORM}"
            if written.lstrip().startswith(("[", "{", '"'))
            else _NUMBER_FORM
        )
        raise ToolbridgeError(f"{name}: {hint}") from None
    return parse_object(name, f'{{"value":{written}}}', _LIST_FORM)["value"]


def parse_object(name: str, written: str, hint: str) -> Arguments:
    """As a model's arguments are read, and refusing a number that would be rounded."""

    def require_exact(number: str) -> None:
        if Decimal(number) != Decimal(repr(float(number))):
            raise InvalidArguments(f"{number} would be rounded to {float(number)}.")

    try:
        json.loads(written)
        value = parse(written)
        json.loads(written, parse_float=require_exact)
    except InvalidArguments as error:
        raise ToolbridgeError(f"{name}: {error}") from None
    except (ValueError, RecursionError):
        raise ToolbridgeError(f"{name}: this cannot be read. {hint}") from None
    return value
