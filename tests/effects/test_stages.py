"""The manual's table of stages is the code's."""

import re
from importlib import import_module

from tests.conftest import ROOT
from toolbridge.workflows.calls.stages import Stage


def test_each_stage_is_listed_once_under_the_machine_that_has_its_rule():
    page = (ROOT / "docs" / "architecture.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| `(\w+)` \| [A-Z`]", page.partition("| Stage |")[2], re.M)
    assert sorted(stage for stage, _ in rows) == sorted(Stage)
    for stage, machine in rows:
        assert Stage(stage) in import_module(f"toolbridge.workflows.calls.{machine}").RULES
