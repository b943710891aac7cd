"""What can be known of an app without a network."""

from typing import TYPE_CHECKING, Any

import typer

from toolbridge.cli.common import App, AsJson, Exit
from toolbridge.cli.output.terminal import print_json, say

if TYPE_CHECKING:
    from toolbridge.agent import Agent


def check(app: App, as_json: AsJson = False) -> None:
    """Show what each vendor would drop or rewrite, and which effects lack an approval, a key or remember."""
    from toolbridge.app import load_agents, load_env

    load_env()
    reports = [_report(agent) for agent in load_agents(app)]
    if as_json:
        print_json(reports)
    else:
        for report in reports:
            _print(report)
    if any(report["errors"] for report in reports):
        raise typer.Exit(Exit.FAILED)


def _report(agent: "Agent") -> dict[str, Any]:
    from toolbridge.providers.schemas import findings
    from toolbridge.providers.vendors import VENDORS

    brief = agent.brief()
    tools = []
    for tool, spec in zip(agent.tools, brief.tools, strict=True):
        warnings = []
        if tool.declaration.policy.effect != "read":
            if not tool.declaration.policy.gated:
                warnings.append("has effects and no approval")
            if tool.declaration.key is None:
                warnings.append("has effects and no key, so a model that asks twice does it twice")
            elif tool.declaration.remember is None:
                warnings.append("has a key and no remember, so only the system downstream stops a second run")
        vendors = {vendor: findings(spec, vendor) for vendor in VENDORS}
        tools.append(
            {
                "tool": tool.name,
                "effect": tool.declaration.policy.effect,
                "untrusted": tool.declaration.untrusted,
                "sends": tool.declaration.sends,
                "warnings": warnings,
                "vendors": vendors,
            }
        )
    errors = [
        f"{m.spec}: {objection}" for m in agent.models for objection in m.objections(brief, agent.tool_choice)
    ]
    return {"agent": agent.name, "errors": errors, "unknown": _unknown(agent), "tools": tools}


def _unknown(agent: "Agent") -> list[str]:
    """What only a run can show, since hooks and `deps` are not called here."""
    switched = [tool.name for tool in agent.tools if tool.declaration.enabled]
    unknown = {
        "which models the `model` hook gives, and so their keys, prices and objections": agent.model_hook,
        "what the `instructions` hook writes": callable(agent.instructions),
        f"when these tools are on: {', '.join(switched)}": switched,
        "whether `deps` opens": agent.deps,
        "what the guard passes": any(vars(agent.guard).values()),
    }
    return [what for what, applies in unknown.items() if applies]


def _print(report: dict[str, Any]) -> None:
    say((report["agent"], "bold"))
    for error in report["errors"]:
        say(("  error: ", "red"), error)
    for what in report["unknown"]:
        say(("  not known offline: ", "cyan"), what)
    for tool in report["tools"]:
        marks = [name for name in ("untrusted", "sends") if tool[name]]
        changed = any(tool["vendors"].values())
        say(
            f"  {tool['tool']} ({', '.join([tool['effect'], *marks])})",
            ("" if changed else "  goes to every vendor as it is", "dim"),
        )
        for warning in tool["warnings"]:
            say(("    warning: ", "yellow"), warning)
        for vendor, found in tool["vendors"].items():
            for finding in found:
                say((f"    {vendor}: ", "cyan"), finding)
