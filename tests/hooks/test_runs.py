"""What a caller can say of one run, and read of it."""

from decimal import Decimal

import pytest
from pydantic import BaseModel, ConfigDict, Field, computed_field

from tests.support.agents import Till, echo, scripted
from tests.support.vendor import Call, Reply, Vendor, is_summary
from toolbridge import Agent, Result, ToolbridgeError
from toolbridge.client.reading.model_request import model_request_at


@pytest.mark.parametrize(("own", "given"), [(None, "0.0001"), (100, 0.0001), (Decimal("0.0001"), 100)])
async def test_max_cost_for_one_run_can_only_lower_the_agents(client, serve, own, given):
    with Vendor(lambda _: Reply(calls=[Call("echo", {"text": "."})])) as vendor:
        await serve(Agent("agent", vendor.model("anthropic"), tools=[echo], max_cost=own))
        run = await client.start("agent", "Go.", max_cost=given)
        reply = await client.chat("agent", max_cost=given).send("Go.")
        assert [(result.stopped, result.steps) for result in (await run.result(), reply)] == [
            ("max_cost", 1)
        ] * 2


@pytest.mark.parametrize(
    "options", [{"max_cost": 0}, {"max_cost": "much"}, {"max_cost": float("nan")}, {"by": " "}, {"by": 7}]
)
async def test_a_bad_cost_or_name_starts_nothing(client, options):
    with pytest.raises(ToolbridgeError, match=next(iter(options))):
        await client.start("agent", "Go.", **options)


class Quote(BaseModel):
    model_config = ConfigDict(extra="forbid")
    order_id: str = Field(validation_alias="order", serialization_alias="orderId")
    cents: int

    @computed_field
    def dollars(self) -> float:
        return self.cents / 100


async def test_output_as_gives_the_typed_answer(launch):
    result = await (
        await launch(scripted(['```json\n{"order": "A", "cents": 250}\n```'], output=Quote))
    ).result()
    assert result.output == {"orderId": "A", "cents": 250, "dollars": 2.5}
    assert result.output_as(Quote) == Quote(order="A", cents=250)
    with pytest.raises(ValueError, match="no output"):
        Result(text="{}", stopped="max_steps").output_as(Quote)


@pytest.mark.slow
@pytest.mark.hasty
@pytest.mark.parametrize("instructions", ["Be brief.", lambda ctx: "Be brief."], ids=["fixed", "hook"])
async def test_each_step_shows_what_the_vendor_got_across_compaction_and_continue_as_new(
    client, launch, instructions
):
    turns = []

    def respond(request):
        if is_summary(request):
            return Reply("I echoed.")
        turns.append(request)
        return Reply(calls=[Call("echo", {"text": "x" * 600})]) if len(turns) < 10 else Reply("Done.")

    with Vendor(respond) as vendor:
        tools = [echo] if isinstance(instructions, str) else [echo, Till(enabled=lambda ctx: False).tool]
        run = await launch(Agent("agent", vendor.model("chat"), instructions, tools, context_budget=6000))
        assert (await run.result()).compacted
    for step in (1, 5, 10):
        given, sent = await model_request_at(client.temporal, run.id, step), turns[step - 1]
        assert (given.instructions, {t.name: t.parameters for t in given.tools}) == (
            sent.instructions,
            sent.tools,
        )
        assert [m.text for m in given.messages if m.role == "tool"] == [
            m.text for m in sent.messages if m.role == "tool"
        ]
    with pytest.raises(ToolbridgeError, match="no step 11"):
        await model_request_at(client.temporal, run.id, 11)


async def test_an_id_is_the_same_run_only_with_the_same_max_cost(client, serve):
    await serve(scripted(["Hello."]))
    run = await client.start("agent", "Hi.", max_cost="1.50")
    assert (await client.start("agent", "Hi.", id=run.id, max_cost=1.5)).id == run.id
    with pytest.raises(ToolbridgeError, match="max_cost"):
        await client.start("agent", "Hi.", id=run.id, max_cost=1)
