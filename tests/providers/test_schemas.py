"""Schemas reach each vendor in a form that it accepts, and arguments come back fit for the original."""

import copy
import json
import re
from typing import Annotated, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from tests.support.vendor import Call, Reply, in_order
from tests.support.vendor.conversation import ask
from toolbridge.providers.base import Brief, ToolSpec
from toolbridge.providers.schemas import findings


class Card(BaseModel):
    kind: Literal["card"]
    note: str = "none"


class Voucher(BaseModel):
    kind: Literal["voucher"]
    note: str | None = "none"


class Line(BaseModel):
    title: Annotated[str, Field(pattern=re.compile(r"^(?!x)\w+$"), max_length=20)]
    quantity: Annotated[int, Field(gt=0)] = 1


class Refund(BaseModel):
    first: Annotated[Line, Field(description="The main line.")]
    others: list[Line] = []
    methods: list[Annotated[Card | Voucher, Field(discriminator="kind")]]
    tags: set[str] = set()
    reason: str | None = "damaged"


class Folder(BaseModel):
    name: str = ""
    folders: list["Folder"]


def holding(schema):
    return {"type": "object", "properties": {"value": schema}, "required": ["value"]}


def nested(levels):
    return holding(nested(levels - 1)) if levels else {"type": "string"}


async def through(vendor, spec, tool, arguments):
    vendor.respond = lambda request: Reply(calls=[Call(next(iter(request.tools)), arguments)])
    (call,) = (await ask(vendor.model(spec), brief=Brief(tools=(tool,)))).calls
    assert call.name == tool.name
    return json.loads(call.arguments)


@pytest.mark.parametrize("strict", [False, True])
async def test_a_rich_schema_is_accepted_and_left_untouched(vendor, spec, strict):
    tool = ToolSpec("refund", "", Refund.model_json_schema(), strict)
    original = copy.deepcopy(tool.schema)
    arguments = {"first": {"title": "Lamp"}, "methods": [{"kind": "card"}], "reason": None}
    assert await through(vendor, spec, tool, arguments) == arguments
    (request,) = vendor.requests
    line = request.tools["refund"]["$defs"]["Line"]
    assert ("title" in line, "title" in line["properties"]) == (False, True)
    assert bool(request.strict) == (strict and spec != "deepseek")
    assert tool.schema == original


@pytest.mark.parametrize("spec", ["openai", "chat"])
async def test_only_the_nulls_that_strict_mode_forces_are_removed(vendor, spec):
    written = {
        "first": {"title": "Lamp", "quantity": None},
        "others": [{"title": "null", "quantity": None}, {"title": "Rug", "quantity": 2}],
        "methods": [{"kind": "card", "note": None}, {"kind": "voucher", "note": None}],
        "tags": None,
        "reason": None,
    }
    received = await through(vendor, spec, ToolSpec("refund", "", Refund.model_json_schema(), True), written)
    Draft202012Validator(vendor.requests[0].tools["refund"]).validate(written)
    Refund.model_validate(received)
    assert received == {
        "first": {"title": "Lamp"},
        "others": [{"title": "null"}, {"title": "Rug", "quantity": 2}],
        "methods": [{"kind": "card"}, {"kind": "voucher", "note": None}],
        "reason": None,
    }


async def test_nulls_are_removed_inside_a_recursive_schema(vendor):
    tool = ToolSpec("file", "", Folder.model_json_schema(), True)
    written = {"name": None, "folders": [{"name": None, "folders": []}]}
    assert await through(vendor, "openai", tool, written) == {"folders": [{"folders": []}]}
    assert findings(tool, "anthropic") == ["strict is dropped: the schema is recursive"]


@pytest.mark.parametrize("strict", [False, True])
async def test_a_wrong_null_is_left_for_validation(vendor, strict):
    written = {"first": None, "unknown": None} if strict else {"tags": None}
    assert (
        await through(vendor, "openai", ToolSpec("f", "", Refund.model_json_schema(), strict), written)
        == written
    )


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (holding({"type": "object"}), "value takes keys that it does not list"),
        (holding({"type": "object", "additionalProperties": {"type": "integer"}}), "value takes keys"),
        ({"type": "object"}, "the schema takes keys"),
        (holding({}), "value has no type"),
        (holding(True), "value has no type"),
        (holding({"type": "array"}), "value[] has no type"),
        (holding({"type": "array", "prefixItems": [{"type": "string"}]}), "value uses prefixItems"),
        (holding({"$ref": "#/properties/value"}), "value refers to something other"),
        ({"oneOf": [holding({"type": "string"}), holding({"type": "integer"})]}, "the schema combines"),
        (nested(11), "objects nest more than 10 deep"),
    ],
)
async def test_strict_is_dropped_where_it_would_forbid_valid_arguments(vendor, schema, reason):
    tool = ToolSpec("f", "", schema, strict=True)
    await ask(vendor.model("openai"), brief=Brief(tools=(tool,)))
    assert not vendor.requests[0].strict
    assert findings(tool, "openai")[0].startswith(f"strict is dropped: {reason}")


async def test_a_union_at_the_top_becomes_one_object(vendor, spec):
    schema = {"anyOf": [Card.model_json_schema(), holding({"type": "integer"})]}
    await ask(vendor.model(spec), brief=Brief(tools=(ToolSpec("f", "", schema),)))
    assert list(vendor.requests[0].tools["f"]["properties"]) == ["kind", "note", "value"]


async def test_the_model_is_told_what_the_vendor_does_not_enforce(vendor):
    tool = ToolSpec("f", "", holding({"type": "integer", "minimum": 1, "description": "How many."}), True)
    vendor.respond = in_order(Reply("Hi"))
    await ask(vendor.model("anthropic"), brief=Brief(tools=(tool,)))
    assert vendor.requests[0].tools["f"]["properties"]["value"] == {
        "type": "integer",
        "description": 'How many. {"minimum":1}',
    }


def test_findings_name_each_change():
    tool = ToolSpec("shop.add", "", Line.model_json_schema(), strict=True)
    renamed = "the name is sent as shop_add"
    assert findings(tool, "openai") == [
        renamed,
        "title: maxLength, pattern moved to the description",
        "quantity: default moved to the description",
        "quantity: optional, sent as required and nullable; a null is removed again",
    ]
    assert findings(tool, "google") == [renamed, "quantity: exclusiveMinimum moved to the description"]
    assert findings(tool, "deepseek") == [renamed, "strict is dropped: DeepSeek has it only in beta"]
    assert findings(ToolSpec("add", "", Line.model_json_schema()), "anthropic") == []


def test_findings_name_a_limit():
    schema = {"properties": {f"p{n}": {"type": ["string", "null"]} for n in range(17)}}
    assert findings(ToolSpec("f", "", schema, True), "anthropic") == [
        "over a limit: Anthropic takes at most 16 union parameters in strict tools, and there are 17"
    ]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("spec", ["openai", "anthropic", "google", "deepseek"])
async def test_real_schemas_export_and_their_arguments_arrive_unchanged(vendor, corpus, spec, strict):
    rows = [json.loads(line) for line in (corpus / "schemas.jsonl").read_text(encoding="utf-8").splitlines()]
    model = vendor.model(spec, stream=False)
    assert len(rows) == 207
    for batch in batches(rows, model, strict):
        brief = Brief(tools=tuple(as_tool(row, strict) for row in batch))
        arguments = [row.get("arguments") or {} for row in batch]

        def respond(request, arguments=arguments):
            pads = request.strict if spec == "openai" else ()
            tools = zip(request.tools.items(), arguments, strict=True)
            return Reply(
                calls=[
                    Call(name, padded(sent, schema) if name in pads else sent)
                    for (name, schema), sent in tools
                ]
            )

        vendor.respond = respond
        calls = (await ask(model, brief=brief)).calls
        for row, sent, call in zip(batch, arguments, calls, strict=True):
            assert call.name == row["name"]
            assert json.loads(call.arguments) == sent, row["id"]


def padded(value, schema):
    """What a model in OpenAI's strict mode writes: a null for each nullable property that it leaves out."""
    schema = schema.get("anyOf", [schema])[0]
    if isinstance(value, list):
        return [padded(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties", {})
    nulls = {name: None for name, sub in properties.items() if {"type": "null"} in sub.get("anyOf", [])}
    return nulls | {name: padded(item, properties.get(name, {})) for name, item in value.items()}


def as_tool(row, strict):
    return ToolSpec(row["name"], row["description"], row["parameters"], strict)


def batches(rows, model, strict):
    """As many tools at a time as have different names and draw no objection."""
    batch = []
    for row in rows:
        brief = Brief(tools=tuple(as_tool(each, strict) for each in [*batch, row]))
        if batch and (row["name"] in {each["name"] for each in batch} or model.objections(brief, "auto")):
            yield batch
            batch = []
        batch.append(row)
    yield batch
