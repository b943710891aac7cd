"""`smoke` through the four real SDKs and the loopback vendor, and `check`."""

import sys
from decimal import Decimal
from pathlib import Path

import pytest

from tests.cli.invoking import cli, cli_json
from tests.support.vendor import Call, Failure, Reply, Vendor

BOTH = [
    Call("lookup_order", {"order_id": "A-1042"}),
    Call("refund_quote", {"order_id": "A-2088", "reason": "damaged"}),
]


def answer(request):
    if request.model == "silent":
        return Reply("Let me see", fault="stall")
    if request.model == "unknown":
        return Failure(404, "No such model")
    if not request.results:
        return Reply(calls=BOTH[:1] if request.model == "lazy" else BOTH)
    return Reply("It is 154.00 USD." if request.model == "wrong" else request.results[-1].text)


@pytest.mark.slow
async def test_smoke_passes_on_every_adapter_with_keys_from_dotenv(env):
    with Vendor(answer) as vendor:
        Path(".env").write_text("".join(f"{name}={value}\n" for name, value in vendor.env().items()))
        rows = await cli_json("smoke")
    assert [row["provider"] for row in rows] == ["openai", "anthropic", "google", "deepseek"]
    assert {(r["verdict"], r["steps"], r["calls"], r["errors"]) for r in rows} == {("passed", 2, 2, 0)}
    assert Decimal(rows[0]["cost"]) == Decimal("0.0006")
    assert (len(vendor.requests), vendor.rejections) == (8, [])


@pytest.mark.slow
async def test_each_failure_is_a_row_that_loses_no_other(env):
    with Vendor(answer) as vendor:
        env.setenv("CHAT_BASE_URL", vendor.url("chat"))
        done = await cli(
            "smoke", "--providers", "chat:unknown,chat:lazy", "chat:wrong", "google", "chat", code=1
        )
        slow = await cli_json("smoke", "--providers", "chat:silent,deepseek", "--timeout", "0.5", code=1)
    heading, *rows = done.stdout.splitlines()
    assert heading.split() == ["Provider", "Steps", "Calls", "Errors", "Seconds", "Cost", "Verdict"]
    verdicts = [row[heading.index("Verdict") :].rstrip() for row in rows]
    assert (verdicts[0][:7], "No such model" in verdicts[0]) == ("failed:", True)
    assert verdicts[1:] == [
        "failed: it did not call refund_quote",
        "failed: the answer does not hold 54",
        "skipped: GEMINI_API_KEY is not set",
        "passed",
    ]
    assert [(row["verdict"], row["detail"]) for row in slow] == [
        ("failed", "timed out after 0.5 s"),
        ("skipped", "DEEPSEEK_API_KEY is not set"),
    ]


async def test_with_no_key_smoke_says_that_it_tried_nothing(env):
    done = await cli("smoke")
    assert (done.stdout.count("skipped"), "nothing was tried" in done.stderr) == (4, True)


APP = '''
from datetime import timedelta
from toolbridge import Agent, tool

@tool(name="uber.ride")
def ride(place: str) -> None:
    """Order a ride."""

@tool(effect="idempotent", approval=True, key=lambda args, ctx: args.order, remember=timedelta(days=1))
def pay(order: str) -> None:
    """Pay."""

agents = [Agent("rider", "openai", tools=[ride, pay]), Agent("local", "chat")]
'''


async def test_check_names_rewrites_unguarded_effects_and_what_cannot_start(env):
    Path("rides.py").write_text(APP)
    env.delenv("CHAT_BASE_URL", raising=False)
    rider, local = await cli_json("check", "rides.py", code=1)
    ride, pay = rider["tools"]
    assert [warning.split(",")[0] for warning in ride["warnings"]] == [
        "has effects and no approval",
        "has effects and no key",
    ]
    assert "the name is sent as uber_ride" in ride["vendors"]["anthropic"][0]
    assert (rider["errors"], pay["warnings"], any(pay["vendors"].values())) == ([], [], False)
    assert "needs a server" in local["errors"][0]
    assert "anthropic: the name is sent as" in (await cli("check", "rides", code=1)).stdout
    del sys.modules["rides"]
    await cli("check", "toolbridge.desk.app")
