"""Turning a real run into a regression test."""

from pathlib import Path
from typing import Annotated

import typer

from toolbridge.cli.common import RunId, with_client
from toolbridge.cli.output.terminal import print_json, say


def export(
    id: RunId,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
) -> None:
    """Save a run's model turns and decisions as a script, to replay in a test or to rehearse."""
    from toolbridge.client.exporting import script_of

    script = with_client(lambda client: script_of(client.run(id)))
    if script.ends_before_staff:
        say("A script holds no person's words, so this one ends before staff had the chat.", stderr=True)
    if output is None:
        print_json(script)
    else:
        output.write_text(script.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")
        say(f"Wrote {output}. It holds the user's words and tools' results, so read it before you commit it.")
