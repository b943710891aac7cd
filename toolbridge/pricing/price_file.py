"""Reading `prices.json`, and saying exactly what is wrong with a bad one."""

import json
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from .rates import Price, Tier

_FIELDS = sorted({field.alias or name for kind in (Price, Tier) for name, field in kind.model_fields.items()})


class _Pairs(tuple[tuple[str, Any], ...]):
    """A JSON object as it was written. A dict would keep only the last of two equal keys."""


def read_price_file(path: Path) -> dict[str, Price | None]:
    """The file's rows, by model name in lower case."""
    try:
        document = json.loads(
            path.read_bytes(), parse_float=Decimal, parse_constant=Decimal, object_pairs_hook=_Pairs
        )
        return _rows(document)
    except OSError as error:
        raise ValueError(f"{path}: cannot read the price file: {error.strerror}.") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError, ArithmeticError) as error:
        raise ValueError(f"{path}: not valid JSON: {error}.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}.") from None


def _rows(document: object) -> dict[str, Price | None]:
    if not isinstance(document, _Pairs):
        raise ValueError("must be a JSON object with one entry for each model")
    rows: dict[str, Price | None] = {}
    for model, row in document:
        if model.split() != [model] or not model.isprintable():
            raise ValueError(f"model {model!r}: a model's name has no spaces or invisible characters")
        if model.lower() in rows:
            raise ValueError(f"model {model!r} is listed twice")
        try:
            rows[model.lower()] = None if row is None else Price.model_validate(_unique(row, model, ""))
        except ValidationError as error:
            raise ValueError(f"model {model!r}: {'; '.join(map(_explained, error.errors()))}") from None
    return rows


def _unique(value: object, model: str, path: str) -> object:
    if isinstance(value, list):
        return [_unique(item, model, f"{path}{position}.") for position, item in enumerate(value)]
    if not isinstance(value, _Pairs):
        return value
    fields: dict[str, object] = {}
    for name, item in value:
        if name in fields:
            raise ValueError(f"model {model!r}: field {path + name!r} is given twice")
        fields[name] = _unique(item, model, f"{path}{name}.")
    return fields


def _explained(error: ErrorDetails) -> str:
    path = ".".join(map(str, error["loc"]))
    match error["type"]:
        case "extra_forbidden":
            name = str(error["loc"][-1])
            guesses = [guess for guess in get_close_matches(name.lower(), _FIELDS, n=1) if guess != name]
            problem = f"is unknown (did you mean {guesses[0]!r}?)" if guesses else "is unknown"
        case "missing":
            problem = "is missing"
        case "model_type":
            problem = "must be an object of rates"
        case "tuple_type":
            problem = "must be a list"
        case _:
            problem = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"field {path!r} {problem}" if path else problem
