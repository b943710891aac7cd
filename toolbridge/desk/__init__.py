"""A support desk that looks up orders, and refunds or exchanges them: the example to copy.

Customer `c-1` owns A-1042 (shipped) and A-2088 (delivered); `c-2` owns B-3001 (delivered, over 250 USD).
"""

from .agent import support_agent, triage_agent

__all__ = ["support_agent", "triage_agent"]
