"""Writing a first app."""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from toolbridge.cli.output.terminal import say
from toolbridge.errors import ToolbridgeError

_FILES = ("app.py", "test_app.py")


def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write it.")] = Path(),
) -> None:
    """Write a small app with a read tool, a gated tool and tests."""
    if taken := [name for name in _FILES if (folder / name).exists()]:
        raise ToolbridgeError(f"{folder / taken[0]} exists, and nothing was written. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        (folder / name).write_bytes(resources.files("toolbridge.cli").joinpath("starter", name).read_bytes())
    if not (ignored := folder / ".gitignore").exists():
        ignored.write_text(".env\n.toolbridge/\n__pycache__/\n*.sqlite\n")
    say(f"Wrote {' and '.join(str(folder / name) for name in _FILES)}. From that folder:\n")
    say("  pytest                                    # after: pip install pytest")
    say("  toolbridge dev                            # prints the console's sign-in link")
    say('  toolbridge run shop "Refund order A-1"    # in another terminal')
