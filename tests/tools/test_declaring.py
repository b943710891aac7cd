import contextlib
import functools
import inspect
import subprocess
import sys
from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from tests.support.agents import echo, scripted
from toolbridge import Agent, Approval, Tool, ToolContext, tool
from toolbridge.providers.base import ToolSpec
from toolbridge.providers.schemas import findings
from toolbridge.testing import call
from toolbridge.tools.arguments import InvalidArguments
from toolbridge.tools.values import validate


class Book(BaseModel):
    title: str
    pages: int = 1


def test_a_schema_loses_the_title_keyword_and_keeps_the_title_property():
    @tool
    def shelve(title: Annotated[str, Field(description="Its name.")], also: list[Book], ctx: ToolContext):
        """Shelve a book."""

    assert shelve.description == "Shelve a book."
    assert shelve.schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["title", "also"],
        "properties": {
            "title": {"type": "string", "description": "Its name."},
            "also": {"type": "array", "items": {"$ref": "#/$defs/Book"}},
        },
        "$defs": {
            "Book": {
                "type": "object",
                "additionalProperties": False,
                "required": ["title"],
                "properties": {"title": {"type": "string"}, "pages": {"type": "integer", "default": 1}},
            }
        },
    }


def test_a_title_inside_a_value_is_data_and_stays():
    declared = {"title": "T", "properties": {"book": {"title": "B", "default": {"title": "Emma"}}}}
    made = Tool.from_schema("t", "T.", declared, lambda args, ctx: None)
    assert made.schema["properties"] == {"book": {"default": {"title": "Emma"}}}
    assert declared["title"] == "T"


def test_one_model_is_the_whole_of_the_arguments():
    @tool
    def shelve(book: Book):
        """Shelve."""

    assert list(shelve.schema["properties"]) == ["title", "pages"]


class Folder(BaseModel):
    children: list["Folder"]


def test_a_model_that_contains_itself_has_an_object_at_the_root():
    @tool
    def make(tree: Folder):
        """Make."""

    assert make.schema["properties"]["children"]["items"] == {"$ref": "#/$defs/Folder"}


async def test_a_tool_can_still_be_called():
    @tool
    async def double(n: int):
        """Double."""
        return n * 2

    assert (echo("hi"), await double(2), echo.__name__) == ("hi", 4, "echo")


def orders(customer: "NotImported", limit: int = 5):  # noqa: F821
    """List orders."""
    return customer, limit


class Shop:
    """A shop."""

    def orders(self, customer: str, limit: int = 5):
        """List orders."""
        return customer, limit


class Orders:
    """List orders."""

    async def __call__(self, limit: int = 5):
        return "c-1", limit


def restated(fn):
    wrapper = logged(fn)
    wrapper.__name__, wrapper.__signature__ = "orders", inspect.signature(fn)
    return wrapper


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize(
    "fn",
    [
        functools.partial(orders, customer="c-1"),
        functools.partial(orders, "c-1"),
        functools.update_wrapper(functools.partial(orders, customer="c-1"), orders),
        functools.update_wrapper(functools.partial(orders, "c-1"), orders),
        functools.partial(logged(orders), customer="c-1"),
        logged(functools.update_wrapper(functools.partial(orders, customer="c-1"), orders)),
        functools.partial(Shop().orders, customer="c-1"),
        restated(functools.partial(orders, customer="c-1")),
        Orders(),
    ],
    ids=range(9),
)
async def test_bound_arguments_are_hidden_from_the_model(launch, fn):
    made = tool(effect="read")(fn)
    assert (made.name.lower(), made.description) == ("orders", "List orders.")
    assert list(made.schema["properties"]) == ["limit"]
    script = [[call(made.name, customer="c-2"), call(made.name, limit=1)], "Done."]
    other, own = (await (await launch(scripted(script, made))).result()).calls
    assert (other.outcome, own.result) == ("invalid", '["c-1",1]')


def test_a_decorator_may_collect_a_generator():
    @functools.wraps(yields)
    def collected(a):
        return list(yields(a))

    assert tool(collected)(1) == [1]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    order: The order's ID.\n    cents: Overruled.",
        "Parameters\n----------\norder : str\n    The order's ID.",
        ":param order: The order's ID.",
    ],
)
def test_what_is_written_about_a_parameter_reaches_the_model(section):
    class Line(BaseModel):
        sku: Annotated[str, "As on the label."]

    def refund(
        order: str, cents: Annotated[int, "In cents."], why: Annotated[str, "Briefly."] | None, line: Line
    ): ...

    refund.__doc__ = f"Refund.\n\n{section}"
    schema = tool(description="Give money back.")(refund).schema
    assert {name: each.get("description") for name, each in schema["properties"].items()} == {
        "order": "The order's ID.",
        "cents": "In cents.",
        "why": "Briefly.",
        "line": None,
    }
    assert schema["$defs"]["Line"]["properties"]["sku"]["description"] == "As on the label."


def test_patterns_may_name_unicode_classes():
    declared = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "properties": {"name": {"pattern": r"^(?!x)\p{L}+$"}, "child": {"$ref": "#"}},
        "patternProperties": {r"^\p{Lu}": {"type": "integer"}},
        "additionalProperties": False,
    }
    made = Tool.from_schema("t", "T.", declared, lambda args, ctx: None)
    validate(made, {"name": "Zo\xeb", "\xc9": 1, "child": {"name": "\xe9"}})
    for wrong in ({"name": "Z0"}, {"\xc9": "1"}, {"\xe9": 1}, {"child": {"name": "x"}}):
        with pytest.raises(InvalidArguments):
            validate(made, wrong)
    assert "name: pattern moved to the description" in findings(ToolSpec("t", "", made.schema), "openai")[0]


def undescribed(a: int): ...
def untyped(a):
    """D."""


def variadic(**a: int):
    """D."""


def opaque(a: subprocess.Popen):
    """D."""


def fine(a: int):
    """D."""


def yields(a: int):
    """D."""
    yield a


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (undescribed, {}, "no description"),
        (untyped, {}, "'a' has no type annotation"),
        (variadic, {}, "cannot be passed by name"),
        (opaque, {}, "no JSON form"),
        (yields, {}, "yields"),
        (functools.partial(yields), {}, "yields"),
        (functools.cache(yields), {}, "yields"),
        (contextlib.contextmanager(yields), {}, "yields"),
        (Shop.orders, {}, r"it is a method.*\(shop.lookup\)"),
        (classmethod(fine), {}, "it is a method"),
        (fine, {"effect": "write"}, "effect must be"),
        (fine, {"aproval": True}, "no option 'aproval'"),
        (fine, {"approval": lambda args, ctx: True}, "Approval"),
        (fine, {"timeout": 30}, "timedelta"),
        (fine, {"attempts": 0}, "at least 1"),
        (fine, {"settle": timedelta(seconds=1)}, "without reconcile"),
        (fine, {"effect": "read", "key": lambda args, ctx: 1}, "is a read"),
        (fine, {"key": lambda args: 1}, r"takes \(args, ctx\)"),
        (fine, {"max_result_chars": 10**7}, "at most 200,000"),
        (fine, {"name": "two words"}, "its name"),
        (fine, {"name": "none"}, "reserved"),
    ],
)
def test_a_mistake_in_a_tool_is_reported_when_it_is_declared(fn, options, message):
    with pytest.raises((TypeError, ValueError), match=f"Tool .*{message}"):
        tool(**options)(fn)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "array"}, "must describe an object"),
        ({"properties": {"a": {"type": "int"}}}, "invalid at"),
        ({"properties": {"a": {"pattern": "("}}}, "invalid at"),
        ({"properties": {"a": {"$ref": "http://127.0.0.1:9/a.json"}}}, "none is fetched"),
        ({"properties": {"a": {"$ref": "#/$defs/missing"}}}, "not in the schema"),
    ],
)
def test_a_mistake_in_a_schema_is_reported_when_it_is_declared(schema, message):
    with pytest.raises(ValueError, match=message):
        Tool.from_schema("t", "T.", schema, lambda args, ctx: None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": [echo, echo]}, "two tools are named 'echo'"),
        ({"tools": [fine]}, "decorate it with @tool"),
        ({"tools": [echo], "tool_choice": "ecko"}, "auto, none, required, echo"),
        ({"max_steps": 0}, "max_steps"),
        ({"max_cost": "NaN"}, "max_cost"),
        ({"deadline": 5}, "timedelta"),
        ({"output": dict}, "pydantic"),
        ({"model": "gpt-4"}, "not a model spec"),
        ({"model": []}, "model must be"),
        ({"name": "a'b"}, "its name"),
    ],
)
def test_a_mistake_in_an_agent_is_reported_when_it_is_declared(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Agent(**{"name": "a", "model": "openai", **options})


@pytest.mark.parametrize("options", [{"quorum": 0}, {"quorum": True}, {"timeout": 60}, {"when": False}])
def test_a_mistake_in_an_approval_is_reported_when_it_is_declared(options):
    with pytest.raises((TypeError, ValueError), match=f"Approval's {next(iter(options))}"):
        Approval(**options)


def test_importing_loads_no_vendor_sdk_and_touches_nothing(tmp_path):
    code = (
        "import sys; from toolbridge import *; import toolbridge.desk, toolbridge.worker;"
        "Agent('a', ['openai', 'anthropic', 'google']);"
        "print([m for m in ('openai', 'anthropic', 'google.genai', 'genai_prices') if m in sys.modules])"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == ("[]\n", "", [])
