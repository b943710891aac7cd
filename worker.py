"""The support desk, to serve with `toolbridge dev` or `toolbridge worker worker.py`.

DESK_MODEL names its model, or several to fall back on: `anthropic,openai`. Without it, a script plays one.
"""

import os

from toolbridge.desk import support_agent

support = support_agent(os.environ.get("DESK_MODEL", "").replace(",", " ").split())
