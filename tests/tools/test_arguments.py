import json
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, model_validator

from toolbridge import Tool, ToolContext, tool
from toolbridge.records.limits import require_plain_json
from toolbridge.tools.arguments import InvalidArguments, parse
from toolbridge.tools.values import rebuild, render, validate


class Line(BaseModel):
    sku: str


@tool
def typed(count: int, ratio: float = 1.0, level: Literal[1, 2] = 1, line: Line | None = None):
    """T."""


bare = Tool.from_schema(
    "bare",
    "B.",
    {
        "type": "object",
        "required": ["count"],
        "properties": {
            "count": {"type": "integer"},
            "ratio": {"type": "number"},
            "level": {"enum": [1, 2]},
            "line": {
                "type": "object",
                "properties": {"sku": {"type": "string"}},
                "additionalProperties": False,
            },
        },
    },
    lambda args, ctx: None,
)


def received(declared, text):
    """What the function is called with, by way of history's JSON."""
    recorded, _ = validate(declared, parse(text))
    value = rebuild(declared, json.loads(json.dumps(recorded)))
    return declared.declaration.parameters.bind(value, ToolContext(idempotency_key="k"))[1]


@pytest.mark.parametrize("declared", [typed, bare])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"count": 1, "extra": 2}', "'extra' was unexpected"),
        ('{"count": 1, "line": {"sku": "a", "extra": 2}}', "'extra' was unexpected"),
        ("{}", "'count' is a required property"),
        ('{"count": true}', "count: True is not of type 'integer'"),
        ('{"count": "1"}', "count: '1' is not of type 'integer'"),
        ('{"count": 1.5}', "not of type 'integer'"),
        ('{"count": 1, "level": true}', "level: True is not"),
        ('{"count": 1, "ratio": NaN}', "NaN or Infinity"),
        ('{"count": 1, "ratio": -Infinity}', "NaN or Infinity"),
        ('{"count": 1, "ratio": 1e999}', "NaN or Infinity"),
        ('{"count": 1', "Not complete JSON"),
        ("[1]", "Send a JSON object"),
        ("null", "Send a JSON object"),
        ('{"count": 1, "count": 1000}', "appears twice"),
        ('{"count": 1, "line": {"sku": "\\ud800"}}', "lone surrogate"),
        pytest.param('{"count": ' + "[" * 10_000 + "]" * 10_000 + "}", "limit is 32 levels", id="10000 deep"),
        pytest.param('{"count": ' + "[" * 40 + "]" * 40 + "}", "limit is 32 levels", id="40 deep"),
        pytest.param('{"count": "' + "x" * 200_000 + '"}', "limit on argument object size", id="large"),
        pytest.param('{"count": "' + "x" * 20_000 + '"}', "is not of type 'integer'", id="long value"),
    ],
)
def test_bad_arguments_are_refused_in_few_words(declared, text, message):
    with pytest.raises(InvalidArguments, match=message) as refusal:
        validate(declared, parse(text))
    assert len(str(refusal.value)) < 300


class Colour(Enum):
    RED = "red"


def test_the_ordinary_spellings_of_json_are_accepted():
    @tool(approval=True)
    def book(day: date, at: datetime, colour: Colour, price: Decimal, tip: Decimal, n: int, tags: set[str]):
        """B."""

    text = """{"day": "2026-02-01", "at": "2026-02-01T10:00:00Z", "colour": "red", "price": "19.90",
               "tip": 0.1, "n": 3.0, "tags": ["b", "a"]}"""
    assert received(book, text) == {
        "day": date(2026, 2, 1),
        "at": datetime(2026, 2, 1, 10, tzinfo=UTC),
        "colour": Colour.RED,
        "price": Decimal("19.90"),
        "tip": Decimal("0.1"),
        "n": 3,
        "tags": {"a", "b"},
    }


@pytest.mark.parametrize("spelling", ['"NaN"', '"Infinity"', "true"])
def test_a_decimal_is_finite(spelling):
    @tool
    def pay(amount: Decimal):
        """P."""

    with pytest.raises(InvalidArguments, match="amount"):
        received(pay, f'{{"amount": {spelling}}}')


def test_parameters_may_have_any_name_and_default():
    @tool
    def odd(json: str, schema: int = Field(2, ge=1), copy: list[int] = [], model_config: bool = True):  # noqa: B006
        """O."""

    assert received(odd, '{"json": "a"}') == {"json": "a", "schema": 2, "copy": [], "model_config": True}
    with pytest.raises(InvalidArguments, match="schema"):
        received(odd, '{"json": "a", "schema": 0}')


def test_no_arguments_may_be_spelt_as_nothing():
    assert parse("") == parse(" {} ") == {}


def test_a_pattern_that_only_pydantic_reads_is_enforced():
    @tool
    def greet(name: Annotated[str, Field(pattern=r"^\p{L}+$")]):
        """G."""

    assert received(greet, '{"name": "Zoë"}') == {"name": "Zoë"}
    with pytest.raises(InvalidArguments, match="pattern"):
        received(greet, '{"name": "1"}')


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    sender: str = Field("shop", alias="from")
    token: uuid.UUID = Field(default_factory=uuid.uuid4)

    @model_validator(mode="before")
    @classmethod
    def untouched(cls, data):
        return data


def test_the_record_holds_defaults_so_that_every_attempt_gets_the_reviewed_values():
    @tool(approval=True)
    def update(patch: Patch):
        """U."""

    recorded, value = validate(update, {"name": None})
    assert recorded == {"name": None, "from": "shop", "token": str(value.token)}
    again = rebuild(update, recorded)
    assert again.token == value.token
    assert "name" in again.model_fields_set
    assert "email" not in again.model_fields_set


Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


def test_a_validator_that_converts_runs_once_for_the_tool():
    @tool
    def pay(amount: Cents):
        """P."""

    assert received(pay, '{"amount": 5}') == {"amount": 500}


@pytest.mark.parametrize(("kind", "value"), [(Cents, 5), (SecretStr, "hidden")])
def test_a_gated_call_that_cannot_be_shown_as_it_is_does_not_run(kind, value):
    @tool(approval=True)
    def pay(amount: kind):
        """P."""

    with pytest.raises(InvalidArguments, match="reviewer cannot be shown"):
        validate(pay, {"amount": value})


def test_a_deploy_that_adds_a_value_voids_an_approval():
    @tool(approval=True)
    def pay(cents: int, currency: str = "BTC", note: str | None = None):
        """P."""

    assert rebuild(pay, {"cents": 5, "currency": "USD"}).currency == "USD"
    with pytest.raises(InvalidArguments, match="reviewed values"):
        rebuild(pay, {"cents": 5})


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]},
        {"properties": {"a": {}}, "anyOf": [{"properties": {"b": {}}}]},
    ],
)
def test_fields_named_in_several_subschemas_are_taken_and_others_are_not(schema):
    made = Tool.from_schema("t", "T.", schema, lambda args, ctx: None)
    assert validate(made, {"a": 1, "b": 2})[0] == {"a": 1, "b": 2}
    with pytest.raises(InvalidArguments, match="'c' was unexpected"):
        validate(made, {"a": 1, "c": 3})


def test_a_schema_that_allows_other_fields_gets_them():
    schema = {"properties": {"free": {"properties": {"y": {}}}}, "additionalProperties": True}
    args = {"free": {"x": 1}, "other": 2}
    assert validate(Tool.from_schema("t", "T.", schema, lambda args, ctx: None), args)[0] == args


def test_real_schemas_accept_and_refuse_what_they_should(corpus):
    rows = [json.loads(line) for line in (corpus / "schemas.jsonl").read_text().splitlines()]
    assert len(rows) == 207
    for row in rows:
        made = Tool.from_schema(row["name"], row["description"], row["parameters"], lambda args, ctx: None)
        if row.get("arguments_valid"):
            assert validate(made, parse(json.dumps(row["arguments"])))[0] == row["arguments"], row["id"]
        elif row.get("arguments_valid") is False:
            with pytest.raises(InvalidArguments):
                validate(made, row["arguments"])


@dataclass
class Receipt:
    amount: Decimal
    day: date


class Unprintable:
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ("plain", "plain"),
        (None, "null"),
        (Receipt(Decimal("54.00"), date(2026, 1, 2)), '{"amount":"54.00","day":"2026-01-02"}'),
        ("a\ud800", "a\ufffd"),
        (b"\xff", "[binary data of size 1, which cannot be shown]"),
        ("caf\xe9".encode(), "caf\xe9"),
        ({"id": 7, "pdf": b"\xff\xfe"}, '{"id":7,"pdf":"[binary data of size 2, which cannot be shown]"}'),
    ],
    ids=range(7),
)
def test_any_result_becomes_text(result, text):
    assert render(result) == text


def test_a_result_that_cannot_be_printed_is_still_a_success():
    assert "Unprintable" in render(Unprintable())


def test_arguments_may_nest_exactly_as_deep_as_the_limit():
    def nested(levels):
        return json.loads('{"a":' + "[" * (levels - 1) + "1" + "]" * (levels - 1) + "}")

    require_plain_json("arguments", nested(32), 1000)
    with pytest.raises(ValueError, match="limit is 32 levels"):
        require_plain_json("arguments", nested(33), 1000)
