"""An agent that makes whatever call its prompt describes."""

import json

from tests.support.agents import scripted
from toolbridge.testing import call


def clerk(*tools, **options):
    def script(messages):
        if messages[-1].role == "tool":
            return messages[-1].text
        asked = json.loads(next(each.text for each in reversed(messages) if each.text.startswith("{")))
        return call(asked.pop("tool"), **asked)

    return scripted(script, *tools, **options)


async def ticket(client, order="A", cents=1, *, tool="pay", id=None, **context):
    prompt = json.dumps({"tool": tool, "order": order, "cents": cents})
    return await client.start("agent", prompt, context=context, id=id)


async def answer(client, *call, **options):
    return (await (await ticket(client, *call, **options)).result()).text
