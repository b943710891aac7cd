"""The edit form changes what the reviewer touched, and nothing else."""

import json
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.async_api import expect
from pydantic import BaseModel

from tests.console.browsing import confirm, confirm_edit, press
from tests.support.agents import Till, by_order, scripted
from tests.support.waiting import request_of
from toolbridge import Agent, Tool, ToolbridgeError
from toolbridge.console.forms.edit import Change, edited, exact_json, form_fields
from toolbridge.providers.scripted import ScriptedModel, call
from toolbridge.records.text import visible

AWKWARD = {
    "amount": "10.10",
    "account": 2**64 + 1,
    "rate": 1.0,
    "letter": "Dear customer,\r\nthank you.\r",
    "lines": "\n\n  indented\n",
    "padded": " a\t",
    "hidden": "pay\u202eevil\u200b\x00",
    "empty": "",
    "nothing": None,
    "urgent": False,
    "spaced": "two  spaces",
    "items": [2**53 + 1, "a\u2028b"],
    "payee": {"name": "Shop", "iban": 2**60 + 1},
    "a.b": "dotted",
    "__proto__": "kept",
    "dropped": "x",
    "cleared": "y",
}
SCHEMA = {
    "type": "object",
    "properties": {
        "account": {"type": "integer"},
        "urgent": {"type": "boolean"},
        "spaced": {"enum": ["one", "two  spaces"]},
        "payee": {"type": "object", "properties": {"name": {}, "iban": {}}, "required": ["name"]},
        "cleared": {"type": ["string", "null"]},
        "omitted": {"type": "string", "default": "not sent"},
        "omitted_flag": {"type": "boolean"},
        "memo": {"type": "string"},
        "blank": {"type": "string"},
        "limit": {"type": "integer"},
    },
    "required": ["account", "payee"],
    "additionalProperties": True,
}


@pytest.mark.slow
async def test_only_touched_values_change(client, serve, visit):
    received = []
    pay = Tool.from_schema("pay", "Pay.", SCHEMA, lambda args, ctx: received.append(args), approval=True)
    await serve(Agent("payer", model=ScriptedModel([call("pay", **AWKWARD), "Paid."]), tools=[pay]))
    run = await client.start("payer", "Pay")
    await request_of(run)
    page = await visit("reviewer-1", f"/runs/{run.id}")
    await expect(page.locator(".columns .args")).to_contain_text("payU+202EevilU+200BU+0000")

    def field(*path):
        return page.locator(f".field[data-path='{json.dumps(path)}']")

    await press(page, "Edit")
    for name in ("letter", "lines", "padded", "account"):  # touched, and put back
        await field(name).locator("[data-value]").press("x")
        await page.keyboard.press("Backspace")
    await confirm(page)
    await expect(page.get_by_role("alert")).to_contain_text("Nothing was changed")

    await field("payee", "name").locator("input").fill("Other shop")
    await field("memo").locator("input").fill("007")
    await field("blank").locator("[data-mode]").select_option("value")
    await field("dropped").locator("[data-mode]").select_option("absent")
    await field("cleared").locator("[data-mode]").select_option("null")
    await field("limit").locator("input").fill("1,000")
    await confirm(page)
    await expect(page.get_by_role("alert")).to_contain_text("limit: this is not a number")
    await field("limit").locator("input").fill(str(2**70 + 1))
    await expect(page.locator(".field.changed")).to_have_count(6)
    await confirm_edit(page)

    await run.result()
    expected = AWKWARD | {"memo": "007", "blank": "", "cleared": None, "limit": 2**70 + 1}
    expected["payee"] = {"name": "Other shop", "iban": 2**60 + 1}
    del expected["dropped"]
    assert json.dumps(received, sort_keys=True) == json.dumps([expected], sort_keys=True)


def test_fields_follow_the_schema():
    class Address(BaseModel):
        city: str

    class Payment(BaseModel):
        amount: Decimal
        speed: Literal["slow", "fast"]
        to: Address
        copies: int | None = None
        after: "Payment | None" = None

    args = {"amount": "1.50", "speed": "slow", "to": {"city": "Oslo"}}
    fields = form_fields(args, Payment.model_json_schema())
    assert [(field.path, field.control, field.mode, field.modes) for field in fields] == [
        (("amount",), "line", "value", ["value"]),
        (("speed",), "choice", "value", ["value"]),
        (("to", "city"), "line", "value", ["value"]),
        (("copies",), "number", "absent", ["value", "null", "absent"]),
        (("after",), "json", "absent", ["value", "null", "absent"]),
    ]
    assert fields[1].choices == {'"slow"': "slow", '"fast"': "fast"}


@pytest.mark.parametrize(
    ("written", "fault"),
    [
        ("", "not a number"),
        ("007", "not a number"),
        ('1,"other":2', "not a number"),
        ("NaN", "finite"),
        ("1e999", "finite"),
        ("0.1234567890123456789", "would be rounded"),
        ("[1e-999]", "would be rounded"),
        ('{"a":1,"a":2}', "appears twice"),
        ('"\\ud800"', "surrogate"),
    ],
)
def test_a_value_that_would_not_arrive_as_typed_is_refused(written, fault):
    with pytest.raises(ToolbridgeError, match=f"^amount: .*{fault}"):
        edited('{"amount": 1}', [Change(path=["amount"], written_as="json", value=written)])


scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


@settings(deadline=None, database=None, max_examples=30)
@given(values)
def test_json_is_shown_with_nothing_hidden_and_read_back_the_same(value):
    shown = exact_json(value, indent=2)
    assert visible(shown) == shown
    after = edited("{}", [Change(path=["value"], written_as="json", value=shown)])
    assert json.dumps(after) == json.dumps({"value": value})


async def test_an_edit_to_values_whose_key_is_taken_is_refused_at_its_preview(client, serve, http):
    await serve(
        scripted(lambda m: call("pay", order=m[0].text, cents=1), Till(approval=True, key=by_order).tool)
    )
    taken, other = await client.start("agent", "A"), await client.start("agent", "B")
    args, request = (await request_of(taken)).args, await request_of(other)
    body = {"workflow_id": other.id, "request_id": request.id, "args": args}
    answer = await http("lead-2").post("/api/previews", json=body)
    assert (answer.status_code, f"{taken.id}' holds the key" in answer.text) == (409, True)
