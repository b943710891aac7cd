import asyncio
import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from temporalio.contrib.opentelemetry import TracingInterceptor

from tests.support.agents import echo, scripted
from tests.support.telemetry import intercepted
from toolbridge import Agent, connect, tool
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import serve


async def test_content_is_traced_when_asked_for_and_each_message_has_a_trace(client, env, collector):
    env.setenv("TOOLBRIDGE_TRACES", "content")
    env.setenv("OTEL_SERVICE_NAME", "desk")
    own = TracerProvider().get_tracer("shop")

    @tool(effect="read")
    def where(order: str):
        """Say which trace a span of the tool's own is in."""
        return f"{own.start_span('query').get_span_context().trace_id:032x}"

    agent = scripted([call("where", order="A"), "One.", "Two."], where, instructions="Be brief.")
    async with serve(await connect(), [agent]):
        chat = client.chat("agent")
        [made] = (await chat.send("First?")).calls
        await chat.send("Second?")

    one, two = collector.named("invoke_agent agent")
    assert (one.service, made.result) == ("desk", one.trace)
    chats = collector.named("chat script")
    assert [span.trace for span in chats] == [one.trace, one.trace, two.trace]
    assert one.trace != two.trace

    def parts(span, direction):
        return [(m["role"], *m["parts"]) for m in json.loads(span.attributes[f"gen_ai.{direction}.messages"])]

    assert parts(two, "input") == [("user", {"type": "text", "content": "Second?"})]
    assert parts(two, "output") == [("assistant", {"type": "text", "content": "Two."})]
    asked = {"type": "tool_call", "id": made.id, "name": "where", "arguments": {"order": "A"}}
    assert parts(chats[0], "output") == [("assistant", asked)]
    answered = {"type": "tool_call_response", "id": made.id, "response": made.result}
    assert parts(chats[1], "input") == [("tool", answered)]
    assert "Be brief." in chats[0].attributes["gen_ai.system_instructions"]
    [attempt] = [span.attributes for span in collector.named("execute_tool where")]
    assert [attempt[f"gen_ai.tool.call.{part}"] for part in ("arguments", "result")] == [
        '{"order":"A"}',
        one.trace,
    ]


@pytest.mark.hasty
async def test_a_trace_joins_its_callers_and_crosses_continue_as_new(client, env, collector):
    env.setenv("TOOLBRIDGE_TRACES", "on")
    tracer = TracerProvider().get_tracer("shop")
    async with serve(await connect(), [scripted([call("echo", text="A")] * 6 + ["Done."], echo)]):
        with tracer.start_as_current_span("request") as caller:
            run = await intercepted(client, TracingInterceptor(tracer)).start("agent", "Go.")
        await run.result()

    [started, *_] = (await client.temporal.get_workflow_handle(run.id).fetch_history()).events
    assert started.workflow_execution_started_event_attributes.continued_execution_run_id
    [root], chats = collector.named("invoke_agent agent"), collector.named("chat script")
    assert root.trace == f"{caller.get_span_context().trace_id:032x}"
    assert [(span.trace, span.parent) for span in chats] == [(root.trace, root.id)] * 7
    assert root.parent
    assert root.start <= chats[0].start


async def test_a_trace_is_sampled_whole_or_not_at_all(client, env, collector):
    env.setenv("TOOLBRIDGE_TRACES", "on")
    env.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    env.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    async with serve(await connect(), [scripted(["Done."])]):
        runs = [await client.start("agent", "Go.") for _ in range(24)]
        await asyncio.gather(*(run.result() for run in runs))
    roots = {span.id for span in collector.named("invoke_agent agent")}
    assert roots == {span.parent for span in collector.named("chat script")}
    assert 0 < len(roots) < len(runs)


async def test_a_sub_agents_spans_join_its_parents_trace(client, env, collector):
    env.setenv("TOOLBRIDGE_TRACES", "on")
    helper = Agent("helper", ScriptedModel(["Helped."]))
    async with serve(await connect(), [scripted([call("helper", task="Help."), "Done."], helper.as_tool())]):
        await (await client.start("agent", "Go.")).result()
    (parent,), (child,) = collector.named("invoke_agent agent"), collector.named("invoke_agent helper")
    assert (child.trace, child.parent) == (parent.trace, parent.id)
    assert not any(span.failed for span in collector.spans)
