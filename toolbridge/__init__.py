"""Durable LLM tool-calling agents on Temporal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolbridge.agent import Agent
    from toolbridge.client.chat import Chat
    from toolbridge.client.client import Client
    from toolbridge.client.connecting import connect
    from toolbridge.client.run import Run
    from toolbridge.client.sync import SyncClient, connect_sync
    from toolbridge.errors import DecisionRefused, NoSuchRun, RunFailed, ToolbridgeError, Unreachable
    from toolbridge.files.file import File
    from toolbridge.providers.model import Model
    from toolbridge.records.decisions import Request
    from toolbridge.records.runs import Result
    from toolbridge.records.usage import Spend
    from toolbridge.tools.approval import Approval
    from toolbridge.tools.context import NOT_HAPPENED, Pending, RunContext, ToolContext, ToolError
    from toolbridge.tools.guard import Blocked, Guard, GuardedCall
    from toolbridge.tools.handoff import Human
    from toolbridge.tools.limit import Budget, Limit
    from toolbridge.tools.old_key import OldKey
    from toolbridge.tools.saga import Saga
    from toolbridge.tools.tool import Tool, tool
    from toolbridge.tools.undo import Undo

__all__ = [
    "NOT_HAPPENED",
    "Agent",
    "Approval",
    "Blocked",
    "Budget",
    "Chat",
    "Client",
    "DecisionRefused",
    "File",
    "Guard",
    "GuardedCall",
    "Human",
    "Limit",
    "Model",
    "NoSuchRun",
    "OldKey",
    "Pending",
    "Request",
    "Result",
    "Run",
    "RunContext",
    "RunFailed",
    "Saga",
    "Spend",
    "SyncClient",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolbridgeError",
    "Undo",
    "Unreachable",
    "connect",
    "connect_sync",
    "tool",
]

# Names load on first use, so that `toolbridge --help` and a module of tools do not pay for Temporal.
_HOMES = {
    "agent": ("Agent",),
    "client.chat": ("Chat",),
    "client.client": ("Client",),
    "client.connecting": ("connect",),
    "client.run": ("Run",),
    "client.sync": ("SyncClient", "connect_sync"),
    "errors": ("DecisionRefused", "NoSuchRun", "RunFailed", "ToolbridgeError", "Unreachable"),
    "files.file": ("File",),
    "providers.model": ("Model",),
    "records.decisions": ("Request",),
    "records.runs": ("Result",),
    "records.usage": ("Spend",),
    "tools.approval": ("Approval",),
    "tools.context": ("NOT_HAPPENED", "Pending", "RunContext", "ToolContext", "ToolError"),
    "tools.guard": ("Blocked", "Guard", "GuardedCall"),
    "tools.handoff": ("Human",),
    "tools.limit": ("Budget", "Limit"),
    "tools.old_key": ("OldKey",),
    "tools.saga": ("Saga",),
    "tools.undo": ("Undo",),
    "tools.tool": ("Tool", "tool"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
