"""Each Python example in the docs runs as a reader would run it, and each link leads somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from toolbridge.cli import app
from toolbridge.reviewers.settings import ConsoleSettings
from toolbridge.settings import Settings
from toolbridge.slack.settings import SlackSettings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    if page.stem != "guide"
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S), 1)
}


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.slow
def test_an_example_runs(name, env):
    Path("example.py").write_text(EXAMPLES[name])
    if "def test_" in EXAMPLES[name]:
        python("-m", "toolbridge", "init")
        python("-m", "pytest", "example.py")
    else:
        python("example.py")


@pytest.mark.slow
def test_the_guide_works_from_an_empty_folder(env):
    files = re.findall(
        r"^```python\n# (\S+)\n(.*?)^```", (ROOT / "docs" / "guide.md").read_text(), re.M | re.S
    )
    assert len(files) == (ROOT / "docs" / "guide.md").read_text().count("```python")
    for name, code in files:
        Path(name).write_text(code)
    python("-m", "toolbridge", "check", "app.py")
    python("-m", "mypy", "--strict", "--no-incremental", ".")
    python("-m", "pytest")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_command_and_setting_is_documented():
    reference, operating, console = (
        (ROOT / "docs" / f"{name}.md").read_text() for name in ("reference", "operating", "console")
    )
    assert [c.name for c in app.registered_commands if not re.search(rf"`{c.name}[` ]", reference)] == []
    assert [name for name in Settings.model_fields if f"`TOOLBRIDGE_{name.upper()}`" not in operating] == []
    assert [name for name in ConsoleSettings.model_fields if f"`{name.upper()}`" not in console] == []
    slack = (ROOT / "docs" / "slack.md").read_text()
    assert [name for name in SlackSettings.model_fields if f"`{name.upper()}`" not in slack] == []
