"""For type checkers. Exactly the lines that end in `wrong` must be errors."""

from typing import Any, assert_type

from pydantic import BaseModel

from toolbridge import Agent, Approval, Guard, Result, Run, RunContext, ToolContext, tool


class Refund(BaseModel):
    order_id: str


class Mail(BaseModel):
    body: str


class Shop:
    name = "shop"


def describe(args: Refund, ctx: ToolContext[Shop]) -> str:
    return ctx.deps.name + args.order_id


def of_object(args: object, ctx: ToolContext) -> str:
    return ""


def of_any(args: Any, ctx: ToolContext) -> str:
    return ""


def refund(args: Refund, ctx: ToolContext[Shop]) -> int:
    return 1


def context_first(ctx: ToolContext[Shop], args: Refund) -> int:
    return 1


def mail(args: Mail) -> int:
    return 1


def plain(order_id: str) -> int:
    return 1


def instructions(ctx: RunContext[Shop]) -> str:
    return str(ctx.deps.nonesuch)  # wrong


gate = Approval(when=lambda args, ctx: args.cents > 500)

tool(approval=Approval(preview=describe), key=lambda args, ctx: args.order_id)(refund)
tool(key=describe)(context_first)
tool(approval=gate, key=describe)(refund)
tool(approval=Approval(preview=describe))(mail)  # wrong
tool(key=describe)(mail)  # wrong
tool(reconcile=describe)(plain)  # wrong
tool(key=of_object)(plain)
tool(key=of_any, approval=True)(plain)
assert_type(tool(approval=gate, key=lambda args, ctx: args.order_id)(plain)(order_id="A"), int)
assert_type(tool(effect="read")(plain)(order_id="A"), int)
assert_type(Result().output_as(Refund), Refund)
Agent("agent", lambda ctx: "openai", instructions, guard=Guard(message=lambda text, ctx: text))


async def first_request(run: Run) -> str:
    await anext(event.request.id async for event in run.events() if event.kind == "turn")  # wrong
    return await anext(event.request.id async for event in run.events() if event.kind == "request")
