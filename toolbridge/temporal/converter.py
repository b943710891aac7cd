"""How records become Temporal payloads."""

import dataclasses
from collections.abc import Sequence
from functools import cache
from typing import Any, get_args

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import DataConverter, PayloadConverter

from toolbridge.errors import UnreadableRun
from toolbridge.records.base import Record
from toolbridge.temporal.encryption import require_key


def with_records(converter: DataConverter) -> DataConverter:
    """Store records as plain JSON in their own key order, and leave all other values to `converter`."""
    return dataclasses.replace(
        converter, payload_converter_class=_extended(converter.payload_converter_class)
    )


@cache
def _extended(base: type[PayloadConverter]) -> type[PayloadConverter]:
    class RecordConverter(base):  # type: ignore[valid-type,misc]
        def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
            payloads: list[Payload] = super().to_payloads(
                [_raw(v) if isinstance(v, Record) else v for v in values]
            )
            return payloads

        def from_payloads(
            self, payloads: Sequence[Payload], type_hints: list[type] | None = None
        ) -> list[Any]:
            hints = [*(type_hints or ()), *[None] * len(payloads)]
            values = []
            for payload, hint in zip(payloads, hints, strict=False):
                kind, encoding = _record_in(hint), payload.metadata.get("encoding", b"")
                if kind and encoding == b"json/plain":
                    values.append(kind.model_validate_json(payload.data))
                    continue
                if hint is not RawValue:
                    require_key(payload)
                if kind and encoding != b"binary/null":
                    raise _foreign(encoding)
                values += super().from_payloads([payload], hint and [hint])
            return values

    return RecordConverter


def _foreign(encoding: bytes) -> UnreadableRun:
    return UnreadableRun(
        f"This run is stored as {encoding[:64].decode(errors='replace')!r}. If your own payload codec "
        "wrote it, read it with `plugin.client` on a connection that has that codec."
    )


def _raw(record: Record) -> RawValue:
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=record.to_json()))


def _record_in(hint: Any) -> type[Record] | None:
    """The record type in `SomeRecord` or `SomeRecord | None`."""
    kind = get_args(hint)[0] if get_args(hint)[1:] == (type(None),) else hint
    return kind if isinstance(kind, type) and issubclass(kind, Record) else None
