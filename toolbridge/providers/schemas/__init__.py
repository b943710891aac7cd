"""Tool schemas in each vendor's subset of JSON Schema. Validation always uses the original."""

from ..base import ToolSpec
from ..tool_names import legal_name
from .export import export
from .limits import anthropic_excesses

__all__ = ["findings"]


def findings(spec: ToolSpec, vendor: str) -> list[str]:
    """What is dropped, rewritten or over a confirmed limit when this tool is sent to this vendor."""
    exported = export(spec, vendor)
    found = list(exported.findings)
    if (name := legal_name(spec.name)) != spec.name:
        found.insert(0, f"the name is sent as {name}")
    if vendor == "anthropic" and exported.strict:
        found += [f"over a limit: Anthropic {excess}" for excess in anthropic_excesses([exported.schema])]
    return found
