"""Encrypting what Temporal stores. docs/encryption.md gives the format, which stored runs depend on."""

import dataclasses
import hmac
import os
from collections.abc import Mapping, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import SecretBytes
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    FailureConverter,
    PayloadCodec,
    PayloadConverter,
)

from toolbridge.errors import MissingKey, ToolbridgeError
from toolbridge.records.names import ENCRYPTED

_KEY_ID, _KEY_CHECK = "encryption-key-id", "encryption-key-check"
_NONCE_BYTES = 12


def with_encryption(converter: DataConverter, keys: Mapping[str, SecretBytes]) -> DataConverter:
    """With no keys there is no codec, which lets the SDK skip a pass over every activation."""
    if not keys:
        return converter
    if converter.payload_codec:  # replacing it would make all that it has written unreadable
        raise ToolbridgeError(
            "This client has a payload codec of its own. Keep that, and unset TOOLBRIDGE_ENCRYPTION_KEYS."
        )
    return dataclasses.replace(converter, payload_codec=Codec(keys), failure_converter_class=_Failures)


def require_key(payload: Payload, codec: PayloadCodec | None = None) -> None:
    if _is_encrypted(payload) and not (isinstance(codec, Codec) and codec.has_key_of(payload)):
        key_id = payload.metadata.get(_KEY_ID, b"")[:64].decode(errors="replace")
        raise MissingKey(
            f"This run is encrypted with the key {key_id!r}. TOOLBRIDGE_ENCRYPTION_KEYS here lacks that key, "
            "or has another under its ID. Nothing is lost: add the key and start this process again."
        )


class Codec(PayloadCodec):
    """AES-GCM. The first key encrypts, and all decrypt.

    A payload whose key is missing passes through, so that it meets the same error as where there is no codec.
    """

    def __init__(self, keys: Mapping[str, SecretBytes]) -> None:
        secrets = [key.get_secret_value() for key in keys.values()]
        self._ciphers = {_check_value(secret): AESGCM(secret) for secret in secrets}
        self._label = {
            "encoding": ENCRYPTED,
            _KEY_ID: next(iter(keys)).encode(),
            _KEY_CHECK: _check_value(secrets[0]),
        }
        self.search_keys = [hmac.digest(secret, b"toolbridge search", "sha256") for secret in secrets]

    def has_key_of(self, payload: Payload) -> bool:
        return payload.metadata.get(_KEY_CHECK) in self._ciphers

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [p if _is_encrypted(p) else self._encrypt(p) for p in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._decrypt(p) if _is_encrypted(p) and self.has_key_of(p) else p for p in payloads]

    def _encrypt(self, payload: Payload) -> Payload:
        cipher, nonce = self._ciphers[self._label[_KEY_CHECK]], os.urandom(_NONCE_BYTES)
        sealed = cipher.encrypt(nonce, payload.SerializeToString(), ENCRYPTED)
        return Payload(metadata=self._label, data=nonce + sealed)

    def _decrypt(self, payload: Payload) -> Payload:
        cipher, data = self._ciphers[payload.metadata[_KEY_CHECK]], payload.data
        try:
            return Payload.FromString(cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], ENCRYPTED))
        except (InvalidTag, ValueError):
            # No key will ever open it, so as a signal it must be refused and not waited on.
            return Payload(metadata={"encoding": b"binary/damaged"})


def _is_encrypted(payload: Payload) -> bool:
    return payload.metadata.get("encoding") == ENCRYPTED


def _check_value(secret: bytes) -> bytes:
    """Tells a wrong key, which is worth waiting for, from a damaged payload, which is not."""
    return hmac.digest(secret, b"toolbridge key check", "sha256")[:8].hex().encode()


class _Failures(DefaultFailureConverterWithEncodedAttributes):
    """A worker with the wrong key must say so in the clear: nobody else may have its key."""

    def to_failure(
        self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure
    ) -> None:
        wrapped_by_sdk = str(exception) == "Failed decoding arguments"
        if isinstance(exception.__cause__ if wrapped_by_sdk else exception, MissingKey):
            FailureConverter.default.to_failure(exception, payload_converter, failure)
        else:
            super().to_failure(exception, payload_converter, failure)
