"""The record of what a model is told besides the conversation."""

from functools import lru_cache

from toolbridge.agent import Agent
from toolbridge.providers.base import Brief
from toolbridge.records.base import digest
from toolbridge.records.text import cut, well_formed
from toolbridge.records.turns import Briefing, OfferedTool

_MOST_CHARS, _MOST_BYTES = 100_000, 200_000  # of instructions, and of tools


@lru_cache(512)
def briefing_of(agent: Agent, brief: Brief, *, after_hook: bool) -> Briefing:
    """With `after_hook`, the run already has the text of the `instructions` hook."""
    text = well_formed(cut(agent.output_note if after_hook else brief.instructions, _MOST_CHARS))
    tools = [OfferedTool(name=t.name, description=t.description, parameters=t.schema) for t in brief.tools]
    if sum(len(tool.to_json()) for tool in tools) > _MOST_BYTES:
        tools = [OfferedTool(name=t.name, description="(too large to record)", parameters={}) for t in tools]
    fingerprint = digest(text, after_hook, [tool.model_dump() for tool in tools])[:32]
    return Briefing(digest=fingerprint, instructions=text, after_hook=after_hook, tools=tools)
