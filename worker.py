"""The support desk, to serve with `toolbridge dev` or `toolbridge worker worker.py`.

A worker serves every Agent at the top level of its APP, so yours go here too. toolbridge/desk/ has the
tools. DESK_MODEL names the model, or several to fall back on: `anthropic,openai`.
"""

from toolbridge.desk import support_agent, triage_agent

support = support_agent()
triage = triage_agent(support)
