"""Bytes by name, in a folder or a bucket. docs/store.md gives the layout, which stored data depends on."""

import asyncio
import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from datetime import timedelta
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from google.protobuf.message import DecodeError
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, ObjectStore, S3Store, from_url
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from toolbridge.errors import StoreFailed, ToolbridgeError, UnreadableRun
from toolbridge.records.base import digest
from toolbridge.records.files import FileUser
from toolbridge.records.text import clip, public
from toolbridge.temporal.encryption import require_key

if TYPE_CHECKING:
    from obstore.store import RetryConfig

NO_STORE = (
    "TOOLBRIDGE_STORE is not set. Set it to a URL such as s3://bucket/prefix or file:///srv/toolbridge."
)
_ENCRYPTED = b"toolbridge encrypted\n"
_PLAIN = b"binary/plain"
_VARIABLE_PREFIXES = {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}

T = TypeVar("T")


def fingerprint(url: str | None) -> str:
    """Tells one store from another without naming it."""
    return digest(url.rstrip("/"))[:16] if url else "none"


class Store:
    """It encrypts with the codec that Temporal's payloads have, if they have one."""

    def __init__(self, url: str | None, codec: PayloadCodec | None) -> None:
        if url is None:
            raise ToolbridgeError(NO_STORE)
        self._url, self._codec = url, codec
        self.user = FileUser()

    @classmethod
    def if_set(cls, url: str | None, codec: PayloadCodec | None) -> Self | None:
        return cls(url, codec) if url else None

    def for_run(self, workflow_id: str, context: Mapping[str, Any] | None = None) -> Self:
        """Its files are those of the run's tenant, and each that it saves is noted as the run's."""
        store = copy(self)
        store.user = FileUser(workflow_id=workflow_id, context=public(context or {}))
        return store

    async def put(self, name: str, data: bytes) -> None:
        sealed = await self._sealed(data)
        await self._run(lambda store: store.put(name, sealed, use_multipart=False))

    async def create(self, name: str, data: bytes) -> None:
        """What is already there stays."""
        sealed = await self._sealed(data)
        await self._run(lambda store: store.put(name, sealed, mode="create"), ignoring=AlreadyExistsError)

    async def get(self, name: str) -> bytes | None:
        stored = await self._stored(name)
        return None if stored is None else await self.unsealed(stored)

    async def fetch(self, listed: Sequence[str]) -> list[bytes | None]:
        """Some of `names`, as they are stored. `unsealed` opens each, so that one fault spoils no other."""
        if self._url.startswith("file:"):
            return await self._run(partial(_files_in, listed)) or []
        return await asyncio.gather(*map(self._stored, listed))

    async def _stored(self, name: str) -> bytes | None:
        return await self._run(lambda store: bytes(store.get(name).bytes()), ignoring=FileNotFoundError)

    async def has(self, name: str) -> bool:
        return await self._run(lambda store: store.head(name), ignoring=FileNotFoundError) is not None

    async def names(self, folder: str) -> list[str]:
        found = await self._run(lambda store: store.list(folder).collect())
        return sorted(each["path"] for each in found or ())

    async def folders(self, folder: str) -> list[str]:
        found = await self._run(lambda store: store.list_with_delimiter(folder)["common_prefixes"])
        return sorted(found or ())

    async def delete(self, name: str) -> None:
        await self._run(lambda store: store.delete(name), ignoring=FileNotFoundError)

    async def purge(self, name: str) -> None:
        """Delete it for good, or raise. A bucket with versions only hides what it is told to delete."""
        found = await self._run(lambda store: store.head(name), ignoring=FileNotFoundError)
        await self.delete(name)
        if found and found["version"] not in (None, "null"):
            raise StoreFailed(
                "It is hidden, but the bucket keeps earlier versions. Remove those once any lock allows."
            )

    async def _run(
        self, operation: Callable[[ObjectStore], T], ignoring: type[Exception] | tuple[()] = ()
    ) -> T | None:
        """In a thread, because obstore's async calls can abort a process that exits just after one."""
        threads, process = _threads()
        if process != os.getpid():
            raise StoreFailed(
                "This process was forked from one that had used the store, and the store's library hangs "
                "after that. Send files and read the archive only after the fork."
            )
        try:
            return await asyncio.wrap_future(threads.submit(lambda: operation(_opened(self._url))))
        except ignoring:
            return None
        except (BaseError, OSError) as error:
            raise StoreFailed(f"The store in TOOLBRIDGE_STORE failed: {_cause(error, self._url)}") from None

    async def _sealed(self, data: bytes) -> bytes:
        if self._codec is None:
            return data
        (sealed,) = await self._codec.encode([Payload(metadata={"encoding": _PLAIN}, data=data)])
        return _ENCRYPTED + sealed.SerializeToString()

    async def unsealed(self, stored: bytes) -> bytes:
        if not stored.startswith(_ENCRYPTED):
            return stored
        payload = Payload()
        with suppress(DecodeError):
            payload.ParseFromString(stored.removeprefix(_ENCRYPTED))
        require_key(payload, self._codec)
        (payload,) = await self._codec.decode([payload]) if self._codec else [payload]
        if payload.metadata.get("encoding") != _PLAIN:
            raise UnreadableRun("It is damaged, or was written with a payload codec that this process lacks.")
        return payload.data


def _files_in(listed: Sequence[str], store: ObjectStore) -> list[bytes | None]:
    """obstore hands each small read to a thread of its own, which takes four times as long."""
    assert isinstance(store, LocalStore)
    folder, found = str(store.prefix), dict[str, bytes]()
    for name in listed:
        with suppress(FileNotFoundError), open(f"{folder}/{name}", "rb", buffering=0) as file:
            found[name] = file.read()
    return list(map(found.get, listed))


@cache
def _threads() -> tuple[ThreadPoolExecutor, int]:
    """With the process that they belong to. In asyncio's own few, a slow bucket would hold up DNS too."""
    return ThreadPoolExecutor(64, "toolbridge-store"), os.getpid()


@cache
def _opened(url: str) -> ObjectStore:
    if url.startswith("file:"):
        return LocalStore.from_url(url, mkdir=True)
    # Whoever calls tries again, or tells a person, so three minutes of retries would only hide an outage.
    retries: RetryConfig = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
    if url.startswith("s3:"):  # a bucket with Object Lock refuses a PUT that has no checksum
        return S3Store.from_url(url, retry_config=retries, checksum_algorithm="SHA256")
    return from_url(url, retry_config=retries)


def _cause(error: Exception, url: str) -> str:
    said, _, debugging = str(error).partition("\n\nDebug source:")
    if "BadScheme" in debugging:
        variable = f"{_VARIABLE_PREFIXES[url[:2]]}_ALLOW_HTTP"
        return f"its endpoint is http://, which is not encrypted. Use https://, or set {variable}=true."
    # The rest of the server's XML can quote the request's credentials.
    if reason := re.search(r"<Code>(.*?)</Code>\s*<Message>(.*?)</Message>", said, re.DOTALL):
        said = f"{reason[1]}: {reason[2]} ({said.partition('<')[0].rstrip(': ')})"
    return clip(" ".join(said.split()), 1000)
