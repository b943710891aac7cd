"""The subsets of JSON Schema that OpenAI and Anthropic can enforce while the model writes."""

import re
from typing import Any

from ..wire_json import Json
from .lenient import Rewriter
from .limits import anthropic_obstacle, openai_obstacle
from .tree import DEFINITIONS, allows_null, map_children, resolve, types

_SHARED = {
    *("type", "description", "enum", "const", "anyOf", "$ref", *DEFINITIONS),
    *("properties", "required", "additionalProperties", "items"),
}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_TOP_LEVEL_REFERENCE = re.compile(r"#(/(\$defs|definitions)/[^/]+)?")


class NotStrict(Exception):
    """The strict subset would forbid arguments that the tool accepts."""


class Strict(Rewriter):
    def __init__(self, root: Json, *, openai: bool) -> None:
        super().__init__()
        self._root = root
        self._openai = openai

    def translate(self) -> Json:
        schema: Json = self._rewrite(self._root, "")
        if obstacle := (openai_obstacle if self._openai else anthropic_obstacle)(schema):
            raise NotStrict(obstacle)
        return schema

    def _rewrite(self, original: Any, path: str) -> Any:
        schema = self._simplified(original, path) if isinstance(original, dict) else {}
        if obstacle := self._obstacle(schema, path):
            raise NotStrict(f"{path or 'the schema'} {obstacle}")
        schema = self.describe(schema, path, [key for key in schema if not self._takes(key, schema[key])])
        schema = map_children(
            {key: schema[key] for key in schema if key != "additionalProperties"}, path, self._rewrite
        )
        if "object" in types(schema):
            schema = {"properties": {}, **schema, "additionalProperties": False}
            if self._openai:
                self._require_all(schema, path)
        if "$ref" in schema and len(schema) > 1:  # a reference may have no siblings
            rest = {key: schema[key] for key in schema if key not in ("$ref", "type")}
            return {"anyOf": [{"$ref": schema["$ref"]}], **rest}
        return schema

    def _simplified(self, original: Json, path: str) -> Json:
        schema = dict(original)
        match schema.get("allOf"):
            case [dict() as only] if only.keys().isdisjoint(schema):
                del schema["allOf"]
                schema |= only
        if "oneOf" in schema and "anyOf" not in schema:
            self.note(path, "oneOf is sent as anyOf")
            schema["anyOf"] = schema.pop("oneOf")
        schema.pop("discriminator", None)  # a hint for validators, which repeats the branches' constants
        return schema

    def _obstacle(self, schema: Json, path: str) -> str | None:
        if found := sorted(schema.keys() & {"allOf", "oneOf", "prefixItems", "patternProperties", "if"}):
            return f"uses {found[0]}"
        if reference := schema.get("$ref"):
            if not (_TOP_LEVEL_REFERENCE.fullmatch(reference) and resolve(reference, self._root)):
                return "refers to something other than a top-level definition"
        elif schema.keys().isdisjoint({"type", "anyOf", "enum", "const"}):
            return "has no type"
        if schema.keys() & {"$ref", "anyOf"} and schema.keys() & {"properties", "items"}:
            return "combines its own shape with another"
        if "array" in types(schema) and not isinstance(schema.get("items"), dict):
            return "has items of no single type"
        if "object" in types(schema):
            properties = schema.get("properties", {})
            # An object that lists nothing is free-form, unless it is a tool with no arguments.
            is_open = schema.get("additionalProperties", bool(path) and not properties) is not False
            if is_open or not properties.keys() >= set(schema.get("required", [])):
                return "takes keys that it does not list"
        return None

    def _takes(self, keyword: str, value: Any) -> bool:
        if keyword == "format":
            return value in _FORMATS or (value == "uri" and not self._openai)
        if keyword in _SHARED:
            return True
        if self._openai:
            return keyword in _BOUNDS or (keyword == "pattern" and not _LOOKAROUND.search(value))
        return keyword == "minItems" and value in (0, 1)

    def _require_all(self, schema: Json, path: str) -> None:
        """OpenAI has no optional properties: the model writes null for one that it would leave out."""
        properties = schema["properties"]
        for name in [name for name in properties if name not in schema.get("required", [])]:
            where = f"{path}.{name}".lstrip(".")
            if allows_null(properties[name], self._root):
                self.note(where, "optional, sent as required; the tool receives null, not its absence")
            else:
                self.note(where, "optional, sent as required and nullable; a null is removed again")
                properties[name] = {"anyOf": [properties[name], {"type": "null"}]}
        schema["required"] = list(properties)
