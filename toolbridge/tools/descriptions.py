"""Finding what a developer wrote about a parameter, in the places that pydantic does not look."""

from collections.abc import Iterable
from typing import Annotated, Any, get_args, get_origin

import docstring_parser
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema


class DescribingSchema(GenerateJsonSchema):
    """Takes the text in a model's `Annotated[int, "In cents."]` as that field's description."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        generated = super().model_schema(schema)
        fields = schema["cls"].model_fields.items()
        describe(
            generated,
            {f.alias or name: _text_in(f.metadata) or annotated_text(f.annotation) for name, f in fields},
        )
        return generated


def describe(schema: dict[str, Any], texts: dict[str, str | None]) -> None:
    """Give a description to each property that has none."""
    for name, described in schema.get("properties", {}).items():
        if text := texts.get(name):
            described.setdefault("description", text)


def annotated_text(hint: Any) -> str | None:
    own = _text_in(get_args(hint)[1:]) if get_origin(hint) is Annotated else None
    return own or next(filter(None, map(annotated_text, get_args(hint))), None)


def documented(doc: str) -> dict[str, str | None]:
    """The parameter section of a docstring in Google's, NumPy's or Sphinx's style."""
    return {parameter.arg_name: parameter.description for parameter in docstring_parser.parse(doc).params}


def _text_in(metadata: Iterable[object]) -> str | None:
    return next((item for item in metadata if isinstance(item, str)), None)
