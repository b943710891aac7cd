"""What mypy and pyright make of an application's code."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

APP = Path(__file__).with_name("typed_app.py")
CHECKERS = {"mypy": ["--strict", "--follow-imports=silent"], "pyright": ["--pythonpath", sys.executable]}


@pytest.mark.slow
@pytest.mark.parametrize("checker", CHECKERS)
def test_exactly_the_wrong_lines_are_errors(checker, tmp_path):
    shutil.copy(APP, tmp_path)
    command = [sys.executable, "-m", checker, *CHECKERS[checker], APP.name]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200).stdout
    wrong = {
        number for number, line in enumerate(APP.read_text().splitlines(), 1) if line.endswith("# wrong")
    }
    assert {int(line) for line in re.findall(r"typed_app\.py:(\d+)\S* -? ?error", said)} == wrong, said
