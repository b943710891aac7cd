"""Names that clients, workers and stored histories agree on."""

from typing import Final

FORMAT: Final = 3
"""The format of the histories that today's code writes. `workflows/compat.py` reads the earlier ones."""

WORKFLOW = "toolbridge.run"
PREVIEW_WORKFLOW = "toolbridge.preview"
KEY_WORKFLOW = "toolbridge.key"
ARCHIVE_WORKFLOW = "toolbridge.archive"
REVOCATION_WORKFLOW = "toolbridge.revocation"
QUOTA_WORKFLOW = "toolbridge.quota"
PAUSES_WORKFLOW = "toolbridge.pauses"

DECIDE = "decide"
VOID = "void"
SAY = "say"
CLOSE = "close"
COMPLETE = "complete"
LATE = "late"
CHILD = "child"
ENDED = "ended"
AMEND = "amend"
CHANGE = "change"
RESUMED = "resumed"
UNDONE = "undone"
CANCELLING = "cancelling"
STAFF = "staff"
"""Also what a chat is waiting for, while a person has it or it waits for one."""

SETTINGS = "toolbridge.settings"
PREPARE = "toolbridge.prepare"
SCREEN = "toolbridge.screen"
REREAD = "toolbridge.reread"
MODEL = "toolbridge.model"
REVIEW = "toolbridge.review"
RECONCILE = "toolbridge.reconcile"
ACCEPT = "toolbridge.accept"
SUBAGENT_RESULT = "toolbridge.account"
NOTIFY = "toolbridge.notify"
CLAIM = "toolbridge.claim"
PLAN = "toolbridge.plan"
WITHDRAW = "toolbridge.withdraw"
TELL_OF_UNDO = "toolbridge.tell_of_undo"
RESERVE = "toolbridge.reserve"
SETTLE = "toolbridge.settle"
CHECK_HOLDERS = "toolbridge.check_holders"
CHECK_PAUSE = "toolbridge.check_pause"
WAKE_PAUSED = "toolbridge.wake_paused"
ADOPT_KEYS = "toolbridge.adopt_keys"
READ_OPEN_CALL = "toolbridge.read_open_call"
HALT_ABOVE = "toolbridge.halt_above"
WRITE_RECORD = "toolbridge.write_record"
OWNER_IS_OPEN = "toolbridge.claimant_is_open"
FIND_AGENT = "toolbridge.find_agent"
IS_SERVED = "toolbridge.is_served"
LIVE_TEXT = "toolbridge.live_text"
READ_TOOL = "toolbridge_read"
"""The built-in tool. Its name needs no translation for any vendor, so a note can quote it."""

ENCRYPTED = b"binary/encrypted-toolbridge"
MISSING_KEY = "MissingKey"
ASK_AGAIN = "The worker's copy of the run was out of date. Ask again."

ABOUT_MEMO = "about"
TITLE_MEMO = "title"
REQUESTS_MEMO = "requests"
SPEND_MEMO = "spend"
QUEUE_MEMO = "queue"
HOLDING_MEMO = "holding"
REVOCATION_MEMO = "revocation"
KEY_MEMO = "key"
QUOTA_MEMO = "quota"

AGENT_ATTRIBUTE = "ToolbridgeAgent"
WAITING_ATTRIBUTE = "ToolbridgeWaiting"
ENDING_ATTRIBUTE = "ToolbridgeEnding"
EXPIRES_ATTRIBUTE = "ToolbridgeExpires"
INDEX_ATTRIBUTE = "ToolbridgeIndex"
"""Only search needs it, so a namespace may lack it."""
ATTRIBUTES = {
    AGENT_ATTRIBUTE: "Keyword",
    WAITING_ATTRIBUTE: "Keyword",
    ENDING_ATTRIBUTE: "Keyword",
    EXPIRES_ATTRIBUTE: "Datetime",
    INDEX_ATTRIBUTE: "KeywordList",
}

CALLBACK = "callback"
"""What a run is waiting for if it has no request. Otherwise that is the kind of its request."""
SUBAGENT = "subagent"
"""What a run is waiting for if only a sub-agent below it has a request or a callback open."""
PAUSED = "paused"
"""Likewise, if one of its calls waits for a pause to end."""

IS_OPEN = (
    "ExecutionStatus NOT IN ('Completed', 'Failed', 'Canceled', 'Terminated', 'ContinuedAsNew', 'TimedOut')"
)
"""A visibility clause. A paused workflow is open too, and older servers refuse that status by name."""

AGENT_NAME = r"\w[\w.-]{0,99}"
"""Nothing that this matches needs quoting in a visibility query."""


def calls_queue(main_queue: str) -> str:
    return f"{main_queue}.calls"
