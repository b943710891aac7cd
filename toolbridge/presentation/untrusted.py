"""Why a person is asked about a call that follows untrusted text."""

from toolbridge.records.decisions import Request
from toolbridge.records.text import compact_json
from toolbridge.records.untrusted import Source

WHY = "You are asked because the model had read text that outsiders wrote. Check that the user wants this."


def copied_text(request: Request) -> str:
    copied = (request.copied or {}).items()
    listed = "; ".join(f"{name}: {', '.join(map(compact_json, values))}" for name, values in copied)
    return f"In that text, and in none of the user's messages: {listed}"


def source_text(source: Source, request: Request) -> str:
    """The passage is JSON, so that none of it can pass for a line of ours."""
    where = "" if source.workflow_id == request.workflow_id else f", in the run {source.workflow_id}"
    return f"Untrusted, from {source.title}{where}" + (
        f": {compact_json(source.text)}" if source.text else ""
    )
