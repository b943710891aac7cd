"""The transcript, in no vendor's format."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from .base import Record
from .files import FileRef


class UserMessage(Record):
    role: Literal["user"] = "user"
    text: str
    notice: bool = False
    """Written by toolbridge for the model, not by the user."""
    files: list[FileRef] | None = None


class ToolCall(Record):
    id: str
    """Ours: unique in the run, and legal as any vendor's call ID."""
    wire_id: str
    """The vendor's, which can be empty or repeat."""
    name: str
    arguments: str
    """As the model wrote them, so possibly not JSON."""


class Native(Record):
    """A turn in its vendor's own form, with reasoning and signatures."""

    binding: str
    """A digest of the endpoint, model, instructions and tools under which the turn is valid."""
    data: str
    """JSON kept as text, so that nothing between here and the vendor reorders it."""


class AssistantMessage(Record):
    role: Literal["assistant"] = "assistant"
    text: str = ""
    calls: list[ToolCall] = Field(default_factory=list)
    native: Native | None = None


class ToolResult(Record):
    """The results of a turn follow its `AssistantMessage` directly, one per call, in call order."""

    role: Literal["tool"] = "tool"
    call_id: str
    text: str
    is_error: bool = False
    consequential: bool = False
    """Tells of an effect or a person's decision, which compaction keeps in view."""
    files: list[FileRef] | None = None
    untrusted: bool | None = None
    """Outsiders may have written it, so a model gets it inside a fence."""


Message = Annotated[UserMessage | AssistantMessage | ToolResult, Field(discriminator="role")]


def files_of(message: Message) -> list[FileRef]:
    return [] if isinstance(message, AssistantMessage) else message.files or []


def without_files(message: Message, reasons: Mapping[str, str]) -> Message:
    """With a note for the model in place of each file whose digest has a reason."""
    if not (left_out := [file for file in files_of(message) if file.digest in reasons]):
        return message
    notes = [f"[The file {file.name!r} is not shown: {reasons[file.digest]}.]" for file in left_out]
    kept = [file for file in files_of(message) if file not in left_out]
    return message.model_copy(update={"text": "\n".join([message.text, *notes]), "files": kept or None})


def without_native(messages: Sequence[Message]) -> list[Message]:
    """Vendors bind reasoning to what came before it, so none of it survives a change there."""
    return [
        m.model_copy(update={"native": None}) if isinstance(m, AssistantMessage) and m.native else m
        for m in messages
    ]


def latest_prompt(messages: Sequence[Message]) -> str:
    """The user's latest message, which compaction always keeps."""
    return next((m.text for m in reversed(messages) if isinstance(m, UserMessage) and not m.notice), "")


def unfenced(answer: str) -> str:
    """Models often put a JSON answer in a Markdown fence."""
    fenced = re.fullmatch(r"```(?:json)?(.*)```", answer.strip(), re.DOTALL)
    return fenced[1] if fenced else answer


class Cursor(Record):
    """Names a prefix of the transcript by its length and a digest of its content."""

    length: int = 0
    digest: str = ""

    def after(self, encoded_message: bytes) -> "Cursor":
        chained = hashlib.sha256(self.digest.encode() + encoded_message).hexdigest()[:32]
        return Cursor(length=self.length + 1, digest=chained)


class TranscriptPage(Record):
    start: int
    """0 if the cursor that was asked from is no prefix of the transcript."""
    messages: list[Message]
    end: Cursor
    more: bool
