import os

import pytest

from toolbridge.reviewers.settings import ConsoleSettings
from toolbridge.settings import load_settings, read_settings


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TOOLBRIDGE_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("name", "written", "value"),
    [
        ("log_level", "INFO", "info"),
        ("log_level", "Warn", "warning"),
        ("log_format", "JSON", "json"),
        ("traces", "true", "on"),
        ("traces", "0", "off"),
        ("traces", "Content", "content"),
    ],
)
def test_the_usual_spellings_are_accepted(monkeypatch, name, written, value):
    monkeypatch.setenv(f"TOOLBRIDGE_{name.upper()}", written)
    assert getattr(load_settings(), name) == value


def test_an_unknown_name_is_warned_of_once_and_without_its_value(monkeypatch, tmp_path, caplog):
    (tmp_path / ".env").write_text("TOOLBRIDGE_ENCRYPTION_KEY=secret\nTOOLBRIDGE_TASK_QUEUE=q\n")
    monkeypatch.setenv("TOOLBRIDGE_CONSOLE_HOST", "localhost")
    monkeypatch.setenv("TOOLBRIDGE_CONSOLE_SESSION_HOURS", "1")
    for _ in range(2):
        load_settings()
        read_settings(ConsoleSettings)
    assert caplog.messages == [
        "TOOLBRIDGE_ENCRYPTION_KEY is not a setting, and is ignored. "
        "Did you mean TOOLBRIDGE_ENCRYPTION_KEYS?",
        "TOOLBRIDGE_CONSOLE_HOST is not a setting, and is ignored. Did you mean TOOLBRIDGE_CONSOLE_HOSTS?",
    ]
