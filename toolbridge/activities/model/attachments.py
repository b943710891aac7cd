"""Showing a model the conversation's files, or else a note in place of each."""

import dataclasses
import re
from collections.abc import Callable

from toolbridge.errors import StoreFailed, UnreadableRun
from toolbridge.providers.base import Completion, ModelError, Prompt, Provider
from toolbridge.records.files import PDF, FileRef
from toolbridge.records.messages import Message, files_of, without_files
from toolbridge.store.files import load_file
from toolbridge.store.objects import Store

# Some servers say so with a status that would otherwise mean an outage.
_CANNOT_SEE = re.compile("(image|vision|multimodal).*(not |un)support|not support.*(image|vision)", re.I)


class Showing:
    """One turn's files. `unseen` has the reason for each that the model was not shown."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._bytes: dict[str, bytes] = {}
        self.unseen: dict[str, str] = {}

    async def complete(
        self, provider: Provider, prompt: Prompt, on_text: Callable[[str], None]
    ) -> Completion:
        """No list says what each model takes, so one that refuses is asked without PDFs, then with none."""
        prompt = dataclasses.replace(prompt, messages=list(map(_with_only_media, prompt.messages)))
        files = [file for message in prompt.messages for file in files_of(message)]
        if not files:
            return await provider.complete(prompt, on_text)
        for file in files:
            await self._load(file)
        while True:
            messages = [without_files(message, self.unseen) for message in prompt.messages]
            try:
                return await provider.complete(
                    dataclasses.replace(prompt, messages=messages, files=self._bytes), on_text
                )
            except ModelError as error:
                sent = [file for file in files if file.digest not in self.unseen]
                if error.billed or not sent or not (error.kind == "final" or _CANNOT_SEE.search(str(error))):
                    raise
                suspects = [file for file in sent if file.media_type == PDF] or sent
                self.unseen |= {file.digest: "the model refused a request that had it" for file in suspects}

    async def _load(self, file: FileRef) -> None:
        if self._store is None:
            self.unseen[file.digest] = "the worker has no TOOLBRIDGE_STORE"
            return
        try:
            data = await load_file(self._store, file.for_model.digest)
        except StoreFailed as error:
            raise ModelError(str(error), "transient") from None
        except UnreadableRun:
            self.unseen[file.digest] = "the worker cannot decrypt it"
            return
        if data is None:
            self.unseen[file.digest] = "it is not in the store"
        else:
            self._bytes[file.digest] = data


def _with_only_media(message: Message) -> Message:
    """Images and PDFs stay attached. Of any other file, the model reads in the message's text."""
    files = files_of(message)
    if all(file.is_media and not file.unread for file in files):
        return message
    notes = [
        f"[{file.warning or f'File: {file.name}'}]"
        for file in files
        if message.role == "user" and (file.unread or file.is_text)
    ]
    media = [file for file in files if file.is_media]
    return message.model_copy(update={"text": "\n".join([message.text, *notes]), "files": media or None})
