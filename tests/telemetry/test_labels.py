"""A label fits Temporal's limit on a summary, however it is escaped and encrypted."""

import pytest
from pydantic import SecretBytes
from temporalio.converter import DataConverter

from toolbridge.temporal.encryption import with_encryption
from toolbridge.temporal.labels import label

SUMMARY_BYTES = 400


@pytest.mark.parametrize("character", ["a", '"', "\\", "é", "返", "😀", "\u202e"])
async def test_a_label_fits_a_summary(character):
    converter = with_encryption(DataConverter.default, {"k" * 64: SecretBytes(bytes(32))})
    [stored] = await converter.encode([shown := label(character * 500)])
    assert SUMMARY_BYTES - 20 < stored.ByteSize() <= SUMMARY_BYTES
    assert shown.endswith("…")
