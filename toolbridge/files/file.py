"""A file with its bytes."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class File:
    """A file of any type. Its content decides how it is read, whatever `media_type` and `name` say."""

    data: bytes = field(repr=False)
    media_type: str = ""
    name: str = ""

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        return cls(Path(path).read_bytes(), name=Path(path).name)
