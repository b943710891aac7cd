"""`toolbridge audit` and `toolbridge keygen`. Neither needs Temporal."""

import json
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from toolbridge.cli.common import AsJson, OfTool, Search, Since, Until, WithContext, chosen_tenant, filters
from toolbridge.cli.output.terminal import print_json, say, table
from toolbridge.errors import ToolbridgeError

if TYPE_CHECKING:
    from toolbridge.audit.archive import Archive, AuditFilter
    from toolbridge.records.audit import AuditRecord

    Records = AsyncIterator[AuditRecord]
    Prove = Callable[[AuditRecord], str] | None

_TABLE_ROWS = 500  # a table is laid out whole, so a long one is printed in parts


def keygen(as_json: AsJson = False) -> None:
    """Make a pair of keys for signing decisions, as two lines for a .env file."""
    from toolbridge.signing import new_pair

    pair = dict(zip(("TOOLBRIDGE_SIGNING_KEY", "TOOLBRIDGE_TRUSTED_KEYS"), new_pair(), strict=True))
    if as_json:
        return print_json(pair)
    print("\n".join(f"{name}={key}" for name, key in pair.items()))
    return say("The first is a secret, for the console. The second is for every worker.", stderr=True)


def audit(
    search: Search = None,
    since: Since = None,
    until: Until = None,
    tool: OfTool = None,
    person: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only what they started or decided.")
    ] = None,
    approved_by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only what ran on their approval.")
    ] = None,
    context: WithContext = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check signatures, and fail if any does not hold.")
    ] = False,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
) -> None:
    """List archived calls, oldest first, from TOOLBRIDGE_STORE."""
    import asyncio

    from toolbridge.audit.archive import Archive, AuditFilter
    from toolbridge.audit.verifying import SOUND, require_keys, verification_of
    from toolbridge.client.starting import checked
    from toolbridge.records.tenants import EVERYONE, Reach
    from toolbridge.settings import load_settings
    from toolbridge.store.objects import Store
    from toolbridge.temporal.encryption import Codec

    if as_json and as_csv:
        raise typer.BadParameter("give --json or --csv, not both")
    settings, proofs = load_settings(), Counter[str]()
    if verify:
        require_keys(settings.trusted_keys)

    def prove(record: "AuditRecord") -> str:
        proofs[proof := verification_of(record, settings.trusted_keys)] += 1
        return proof

    chosen = filters(context, since, until, search=search, tool=tool, person=person, approved_by=approved_by)
    wanted = checked(AuditFilter, **chosen)
    asyncio.run(_warn_of_gap())
    store = Store(settings.store, Codec(settings.encryption_keys) if settings.encryption_keys else None)
    archive = Archive(store, Reach.of([tenant]) if (tenant := chosen_tenant.get()) else EVERYONE)
    if as_csv:  # as the console's does, the sheet has its `proof` column whenever there are keys
        asyncio.run(_print_csv(archive, wanted, prove if settings.trusted_keys else None))
    else:
        show = _print_json if as_json else _print_table
        asyncio.run(show(archive.read(wanted), prove if verify else None))
    tally = ", ".join(f"{count:,} {proof}" for proof, count in sorted(proofs.items()))
    if verify and proofs.keys() - set(SOUND):
        raise ToolbridgeError(f"Not every record is proved: {tally}.")
    if verify and tally:
        say(f"Checked: {tally}.", stderr=True)


async def _warn_of_gap() -> None:
    from toolbridge.client.archive_coverage import archive_coverage
    from toolbridge.client.connecting import connect

    with suppress(ToolbridgeError):  # the archive is read with no Temporal too
        if gap := (await archive_coverage(await connect())).gap:
            say(gap, stderr=True)


async def _print_json(records: "Records", prove: "Prove") -> None:
    opening = "["
    try:
        async for record in records:
            fields = record.model_dump(mode="json") | ({"proof": prove(record)} if prove else {})
            print(opening, json.dumps(fields), sep="\n", end="")
            opening = ","
    finally:
        print("[]" if opening == "[" else "\n]")


async def _print_csv(archive: "Archive", wanted: "AuditFilter", prove: "Prove") -> None:
    from toolbridge.audit.sheet import Sheet

    await (sheet := Sheet(prove)).fill(archive, wanted)
    sys.stdout.buffer.writelines(sheet.lines())
    archive.require_whole()


async def _print_table(records: "Records", prove: "Prove") -> None:
    from toolbridge.presentation.audit import decision_lines, outcome_text, subject_text, version_lines

    headings = [
        "Ended (UTC)",
        "Run",
        "Tool",
        "Outcome",
        *(["Proof"] if prove else []),
        "What, and who decided",
    ]
    rows: list[list[str]] = []
    try:
        async for record in records:
            if len(rows) == _TABLE_ROWS:
                table(headings, rows)
                rows.clear()
            call = record.call
            about = [
                f"{record.ended_at:%Y-%m-%d %H:%M:%S}",
                record.run.workflow_id,
                call.tool,
                outcome_text(record),
            ]
            summary = " · ".join([subject_text(record), *version_lines(record), *decision_lines(record)])
            rows.append([*about, *([prove(record)] if prove else []), " ".join(summary.split())])
    finally:
        if rows:
            table(headings, rows)
    if not rows:
        say("No records match.")
