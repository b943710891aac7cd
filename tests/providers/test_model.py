"""Declaring a model, and what it takes from the environment."""

import subprocess
import sys
from datetime import timedelta

import pytest

from tests.support.vendor.conversation import BRIEF, LOOKUP, ask
from toolbridge.providers.base import Brief, ModelError, ToolSpec
from toolbridge.providers.model import Model

BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


@pytest.mark.parametrize(
    ("spec", "prefix", "default"),
    [
        ("openai", "OPENAI", "gpt-6.1-sol"),
        ("anthropic", "ANTHROPIC", "claude-sonnet-5-5"),
        ("google", "GEMINI", "gemini-4-argon"),
        ("deepseek", "DEEPSEEK", "deepseek-flash"),
    ],
)
def test_the_id_and_key_are_read_when_needed(monkeypatch, spec, prefix, default):
    model = Model(spec)
    monkeypatch.setenv(f"{prefix}_API_KEY", " ")
    assert (model.id, model.missing_key()) == (default, f"{prefix}_API_KEY")
    with pytest.raises(ModelError, match=f"set {prefix}_API_KEY"):
        model.open()
    monkeypatch.setenv(f"{prefix}_MODEL", "newer")
    monkeypatch.setenv(f"{prefix}_API_KEY", "key")
    assert (model.id, model.missing_key(), Model(f"{spec}:ft:own:1").id) == ("newer", None, "ft:own:1")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        *(
            ({"spec": spec}, "not a model spec")
            for spec in ("gemini", "gpt-6.1-sol", "openai:", "openai: x", None)
        ),
        ({"base_url": "localhost:8080"}, "base_url must be an http"),
        ({"base_url": "http://localhost:port"}, "invalid host or port"),
        ({"base_url": "http://me:secret@localhost"}, "no credentials"),
        ({"api_key_env": "sk-secret"}, "name of an environment variable"),
        ({"api_key": "secret\nsecret"}, "one line of ASCII"),
        ({"api_key": " "}, "not empty"),
        ({"api_key": "secret", "api_key_env": "KEY"}, "not both"),
        ({"headers": {"X-Key": "secret\r\nHost: other"}}, "headers must map"),
        ({"headers": {"X-Key: secret": ""}}, "headers must map"),
        ({"headers": ["secret"]}, "headers must map"),
        ({"stream": "no"}, "True or False"),
        ({"max_output_tokens": 0}, "above zero"),
        ({"timeout": 30}, "timedelta"),
        ({"timeout": timedelta(0)}, "above zero"),
        ({"extra": {"tools": []}}, "cannot set tools"),
        ({"extra": {"seed": object()}}, "JSON values"),
        ({"extra": ["seed"]}, "mapping"),
    ],
)
def test_bad_declarations(options, complaint):
    with pytest.raises(ValueError, match=complaint) as caught:
        Model(**{"spec": "openai", **options})
    assert "secret" not in str(caught.value)


def test_declaring_and_checking_load_no_sdk_or_price_data():
    script = (
        "import sys, toolbridge.pricing.cost, toolbridge.providers.schemas, toolbridge.providers.model\n"
        "print({'openai', 'anthropic', 'google.genai', 'genai_prices'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


async def test_base_urls_and_keys_come_from_the_environment(vendor, spec, monkeypatch):
    for name, value in vendor.env().items():
        monkeypatch.setenv(name, f"{value}/" if name.endswith("URL") else f"{value}\n")
    assert (await ask(Model(spec))).text == "Hello."


def test_chat_needs_a_usable_server(monkeypatch):
    assert Model("chat").missing_key() is None
    assert "CHAT_BASE_URL" in Model("chat").objections(BRIEF, "auto")[0]
    monkeypatch.setenv("CHAT_BASE_URL", "localhost")
    assert "CHAT_BASE_URL must be an http" in Model("chat").objections(BRIEF, "auto")[0]


@pytest.mark.parametrize("spec", ["chat", "deepseek"])
async def test_no_openai_setting_reaches_another_server(vendor, spec, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "MODEL"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{vendor.url('openai')}/private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nAuthorization: Bearer private")
    await ask(vendor.model(spec))
    (request,) = vendor.requests
    assert "private" not in f"{request.headers}{request.raw}"
    assert ("authorization" in request.headers) == (spec == "deepseek")


def test_a_key_that_cannot_be_a_header_is_not_quoted(vendor, monkeypatch):
    monkeypatch.setenv("PASTED", "secret\nsecret")
    with pytest.raises(ModelError, match=r"^PASTED holds characters that no key has\.$"):
        vendor.model("chat", api_key_env="PASTED").open()


def many(count, schema=LOOKUP.schema, strict=False):
    return Brief(tools=tuple(ToolSpec(f"tool_{n}", "", schema, strict) for n in range(count)))


@pytest.mark.parametrize(
    ("model", "brief", "choice", "complaint"),
    [
        (Model("anthropic"), BRIEF, "required", "rejects a forced call"),
        (Model("anthropic:claude-haiku-4-5", extra=BUDGET), BRIEF, "lookup_order", "thinking budget"),
        (Model("deepseek"), BRIEF, "required", "while it thinks"),
        (Model("openai"), BRIEF, "missing", "no such tool"),
        (Model("openai"), Brief(), "required", "no such tool"),
        (Model("google"), many(513), "auto", "at most 512 tools"),
        (Model("chat", base_url="https://api.openai.com/v1"), many(129), "auto", "at most 128 tools"),
        (Model("anthropic"), many(21, strict=True), "auto", "at most 20 strict tools"),
        (
            Model("anthropic"),
            many(13, {"properties": {name: {"type": "string"} for name in "ab"}}, strict=True),
            "auto",
            "at most 24 optional parameters",
        ),
    ],
)
def test_objections(model, brief, choice, complaint):
    (objection,) = model.objections(brief, choice)
    assert complaint in objection


def test_unconfirmed_limits_are_not_enforced(vendor, spec):
    assert vendor.model(spec).objections(many(200), "auto") == []
