"""What a worker needs before it serves a Temporal that other machines can reach."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from toolbridge.activities.runtime.registry import Registry
from toolbridge.errors import ToolbridgeError

_NO_KEYS = """\
The tool {tool!r} needs approval, and anyone who can reach that Temporal could give it. Make a pair of keys:
    toolbridge keygen
  Give TOOLBRIDGE_TRUSTED_KEYS to every worker, and TOOLBRIDGE_SIGNING_KEY to whatever decides.
  To take unsigned decisions on purpose:
    export TOOLBRIDGE_TRUSTED_KEYS=anyone"""
_NO_STORE = """\
The tool {tool!r} has effects, and nothing would archive them. Give every process the same bucket or folder:
    export TOOLBRIDGE_STORE=s3://bucket/prefix
  To keep no archive on purpose:
    export TOOLBRIDGE_STORE=none"""


def require_safeguards(address: str, registry: Registry, queue: str) -> None:
    """The main queue's workers judge decisions and archive calls for every tool, so all tools count there."""
    if _is_loopback(address):
        return
    settings = registry.settings
    tools = [
        (tool.name, tool.declaration)
        for agent in registry.agents.values()
        for tool in agent.served_tools
        if queue in (settings.task_queue, registry.queue_of(tool))
    ]
    served = (tool for agent in registry.agents.values() for tool in agent.served_tools)
    exposed = any(tool.declaration.untrusted for tool in served)
    gated = [name for name, declared in tools if declared.is_gated(exposed)]
    effects = [name for name, declared in tools if declared.effect != "read" and not declared.agent]
    faults = []
    if gated and settings.lacks("trusted_keys"):
        faults.append(_NO_KEYS.format(tool=gated[0]))
    if effects and settings.lacks("store"):
        faults.append(_NO_STORE.format(tool=effects[0]))
    if faults:
        opening = f"Temporal at {address} is not on this machine, so the worker will not start like this."
        raise ToolbridgeError("\n- ".join([opening, *faults]))


def _is_loopback(address: str) -> bool:
    """By its spelling alone: what a name resolves to can change while the worker runs."""
    host = urlsplit(address if "://" in address else f"//{address}").hostname or ""
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host.rstrip(".") == "localhost"
