"""The few changes that a schema needs when the vendor does not enforce it."""

import re
from collections.abc import Iterable
from typing import Any

from toolbridge.records.text import compact_json

from ..wire_json import Json
from .tree import COMBINATORS, alternatives, map_children, resolve, types

_UNICODE_CLASS = re.compile(r"\\[pP]\{")
_UNREAD = ("title", "$schema", "$comment")


class Rewriter:
    """Keeps a note of each change to a schema, and tells the model what it left out."""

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


class Lenient(Rewriter):
    def __init__(self, vendor: str) -> None:
        super().__init__()
        self._vendor = vendor

    def translate(self, schema: Json) -> Json:
        return self._object_root(self._rewrite(schema, ""))

    def _object_root(self, root: Json) -> Json:
        """Vendors want a plain object at the top, with no reference or union."""
        schema = root
        if "$ref" in root:
            schema = {**resolve(root["$ref"], root), **{key: root[key] for key in root if key != "$ref"}}
        shapes: dict[str, list[Any]] = {}
        for branch in alternatives([root], root):
            for name, shape in branch.get("properties", {}).items():
                if shape not in shapes.setdefault(name, []):
                    shapes[name].append(shape)
        properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in shapes.items()}
        schema = self.describe(schema, "", (*COMBINATORS, "not", "enum", "const"))
        return {**schema, "type": "object", "properties": properties}

    def _rewrite(self, schema: Any, path: str) -> Any:
        if not isinstance(schema, dict):
            return schema
        schema = map_children({key: schema[key] for key in schema if key not in _UNREAD}, path, self._rewrite)
        if self._vendor == "google":
            if "const" in schema:
                self.note(path, "const is sent as enum")
                schema["enum"] = [schema.pop("const")]
            return self.describe(schema, path, ("exclusiveMinimum", "exclusiveMaximum"))
        if self._vendor != "anthropic" and _UNICODE_CLASS.search(str(schema.get("pattern"))):
            schema = self.describe(schema, path, ("pattern",))  # OpenAI would reject the whole request
        if "array" in types(schema):
            schema.setdefault("items", {})  # means the same, and OpenAI insists on it
        return schema
