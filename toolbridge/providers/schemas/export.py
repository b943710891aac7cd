"""Choosing the form in which a tool's schema goes to a vendor."""

from dataclasses import dataclass

from ..base import ToolSpec
from ..wire_json import Json
from .lenient import Lenient
from .strict import NotStrict, Strict
from .tree import COMBINATORS, alternatives


@dataclass(frozen=True)
class Export:
    schema: Json
    strict: bool
    findings: list[str]
    pads_with_nulls: bool = False
    """The model writes null where it means to leave a property out."""


def export(spec: ToolSpec, vendor: str) -> Export:
    lenient = Lenient(vendor)
    schema = lenient.translate(spec.schema)
    if not spec.strict or vendor == "google":  # Gemini's strict mode takes the same schemas
        return Export(schema, spec.strict, lenient.findings)
    strict = Strict(schema, openai=vendor != "anthropic")
    try:
        if vendor == "deepseek":
            raise NotStrict("DeepSeek has it only in beta")
        _require_one_object(spec.schema)
        translated = strict.translate()
    except NotStrict as reason:
        return Export(schema, False, [f"strict is dropped: {reason}", *lenient.findings])
    return Export(translated, True, lenient.findings + strict.findings, pads_with_nulls=vendor != "anthropic")


def _require_one_object(original: Json) -> None:
    """The lenient form always looks like one, so this reads the original."""
    shapes = alternatives([original], original)
    if any(keyword in shape for shape in shapes for keyword in COMBINATORS):
        raise NotStrict("the schema combines several shapes at the top")
    if not any("properties" in shape or shape.get("additionalProperties") is False for shape in shapes):
        raise NotStrict("the schema takes keys that it does not list")
