"""Reading a month of the archive, from a folder."""

import base64
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import psutil

from tests.audit.archived import archived
from tests.support.waiting import request_of
from toolbridge import Agent, connect, tool
from toolbridge.audit.archive import name_of
from toolbridge.records.audit import AuditRecord
from toolbridge.records.signatures import Subject
from toolbridge.signing import new_pair, signed
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import serve

from .figures import table
from .rig import Rig

_RECORDS = 100_000
_MONTH = ["--since", "2026-03-01", "--until", "2026-03-31"]


@tool(approval=True)
def refund(order_id: str, cents: int) -> str:
    """Pay."""
    return "Paid."


async def month(rig: Rig, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        private, public = new_pair()
        settings = {
            "TOOLBRIDGE_STORE": folder,
            "TOOLBRIDGE_SIGNING_KEY": private,
            "TOOLBRIDGE_TRUSTED_KEYS": public,
        }
        with mock.patch.dict(os.environ, settings):
            _fill(Path(folder), await _signed_record(), base64.b64decode(private))
            rows = [
                ["A month, with no keys set", *_timed(*_MONTH, TOOLBRIDGE_TRUSTED_KEYS="")],
                ["The month, with each signature checked", *_timed(*_MONTH, "--verify")],
                ["One day of it, so checked", *_timed("--since", "2026-03-15", "--until", "2026-03-15")],
            ]
    table(["`toolbridge audit --csv`", "Records", "Seconds", "Peak MB"], rows)


async def _signed_record() -> AuditRecord:
    client, model = await connect(), ScriptedModel([call("refund", order_id="A-1", cents=5400), "Done."])
    async with serve(client, [Agent("support", model, tools=[refund])]):
        run = await client.start("support", "Refund A-1.", context={"customer": "c-1"})
        request = await request_of(run)
        await run.approve(request.id, by="reviewer-1")
        return (await archived(client, 1))[0]


def _fill(folder: Path, record: AuditRecord, key: bytes) -> None:
    """The months on either side are damaged, so reading one of them would fail the command."""
    call, (verdict,) = record.call, record.call.decisions
    for number in range(-1000, _RECORDS + 1000):
        record.run.workflow_id = f"ticket-{number}"  # so that no two signatures are the same
        subject = Subject(
            run=record.run,
            call_id=call.id,
            tool=call.tool,
            args=call.arguments,
            preview=call.requests[0].preview,
        )
        verdict.decision = verdict.decision and signed(key, subject, verdict.decision)
        record.ended_at = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days=31) * number / _RECORDS
        (path := folder / name_of(record)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(record.to_json() if 0 <= number < _RECORDS else b"damaged")


def _timed(*options: str, **env: str) -> list[str]:
    command, began, peak = (
        [sys.executable, "-m", "toolbridge", "audit", "--csv", *options],
        time.monotonic(),
        0,
    )
    with tempfile.TemporaryFile() as sheet:
        process = psutil.Popen(command, stdout=sheet, stderr=subprocess.DEVNULL, env=os.environ | env)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
        seconds = time.monotonic() - began
        assert process.returncode == 0
        sheet.seek(0)
        return [f"{sum(1 for _ in sheet) - 1:,}", f"{seconds:.1f}", f"{peak / 1e6:.0f}"]
