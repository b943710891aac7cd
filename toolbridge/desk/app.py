"""The desk as an APP, for use outside a checkout: `toolbridge dev toolbridge.desk.app`."""

from .agent import support_agent, triage_agent

support = support_agent()
triage = triage_agent(support)
