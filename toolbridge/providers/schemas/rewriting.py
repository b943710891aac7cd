"""What every translation does: it keeps a note of each change, and tells the model what it left out."""

from collections.abc import Iterable

from toolbridge.records.text import compact_json

from ..wire_json import Json


class Rewriter:
    def __init__(self) -> None:
        self.findings: list[str] = []

    def note(self, path: str, finding: str) -> None:
        self.findings.append(f"{path}: {finding}" if path else finding)

    def describe(self, schema: Json, path: str, keywords: Iterable[str]) -> Json:
        """Move keywords that the vendor does not take into the description."""
        moved = {keyword: schema[keyword] for keyword in keywords if keyword in schema}
        if not moved:
            return schema
        self.note(path, f"{', '.join(moved)} moved to the description")
        kept = {keyword: value for keyword, value in schema.items() if keyword not in moved}
        return {**kept, "description": f"{schema.get('description', '')} {compact_json(moved)}".lstrip()}
