"""Bytes by name, in a folder or a bucket. docs/store.md gives the layout, which stored data depends on."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Self

from google.protobuf.message import DecodeError
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, ObjectStore, from_url
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from toolbridge.errors import StoreFailed, ToolbridgeError, UnreadableRun
from toolbridge.records.text import clip
from toolbridge.temporal.encryption import require_key

NO_STORE = (
    "TOOLBRIDGE_STORE is not set. Set it to a URL such as s3://bucket/prefix or file:///srv/toolbridge."
)
_ENCRYPTED = b"toolbridge encrypted\n"
_PLAIN = b"binary/plain"


class Store:
    """It encrypts with the codec that Temporal's payloads have, if they have one."""

    def __init__(self, url: str | None, codec: PayloadCodec | None) -> None:
        if url is None:
            raise ToolbridgeError(NO_STORE)
        self._url, self._codec = url, codec

    @classmethod
    def if_set(cls, url: str | None, codec: PayloadCodec | None) -> Self | None:
        return cls(url, codec) if url else None

    async def put(self, name: str, data: bytes) -> None:
        with _explained():
            await _opened(self._url).put_async(name, await self._sealed(data), use_multipart=False)

    async def create(self, name: str, data: bytes) -> None:
        """What is already there stays."""
        with _explained(), suppress(AlreadyExistsError):
            await _opened(self._url).put_async(name, await self._sealed(data), mode="create")

    async def get(self, name: str) -> bytes | None:
        with _explained():
            try:
                stored = bytes(await (await _opened(self._url).get_async(name)).bytes_async())
            except FileNotFoundError:
                return None
        return await self._unsealed(stored)

    async def names(self, folder: str) -> list[str]:
        with _explained():
            return sorted(found["path"] for found in await _opened(self._url).list(folder).collect_async())

    async def folders(self, folder: str) -> list[str]:
        with _explained():
            return sorted((await _opened(self._url).list_with_delimiter_async(folder))["common_prefixes"])

    async def delete(self, name: str) -> None:
        with _explained(), suppress(FileNotFoundError):
            await _opened(self._url).delete_async(name)

    async def _sealed(self, data: bytes) -> bytes:
        if self._codec is None:
            return data
        (sealed,) = await self._codec.encode([Payload(metadata={"encoding": _PLAIN}, data=data)])
        return _ENCRYPTED + sealed.SerializeToString()

    async def _unsealed(self, stored: bytes) -> bytes:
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


@cache
def _opened(url: str) -> ObjectStore:
    if url.startswith("file:"):
        return LocalStore.from_url(url, mkdir=True)
    # Whoever calls tries again, or tells a person, so three minutes of retries would only hide an outage.
    return from_url(url, retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)})


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        cause = clip(str(error).partition("\n")[0], 500)
        raise StoreFailed(f"The store in TOOLBRIDGE_STORE failed: {cause}") from None
