"""Asking models. Importing this package loads no vendor SDK: `Model.open` loads the one that it needs.

`remote.py` makes a request through an adapter, of which `anthropic/`, `openai/` and `google/` have one for
each wire format. `failures.py` says what an error means.
"""
