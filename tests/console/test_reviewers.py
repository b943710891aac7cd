"""The reviewers file and its commands."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from typer.testing import CliRunner

from toolbridge import ToolbridgeError
from toolbridge.cli.commands.reviewers import reviewers as commands
from toolbridge.reviewers.accounts import Reviewers


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLBRIDGE_CONSOLE_REVIEWERS", str(tmp_path / "people" / "reviewers.json"))
    return Reviewers(tmp_path / "people" / "reviewers.json")


def run(*words):
    return CliRunner().invoke(commands, words, catch_exceptions=False).stdout


def test_people_are_added_listed_and_revoked_and_no_token_is_kept(env, file):
    token = run("add", "reviewer-1").strip()
    added = json.loads(run("add", "viewer-3", "--role", "viewer", "--json"))
    assert (token[:3], added["token"][:3]) == ("tb_", "tb_")
    assert token not in file.path.read_text()
    assert file.path.stat().st_mode & 0o777 == 0o600
    assert run("revoke", "Reviewer-1") == "Revoked reviewer-1.\n"
    del added["token"]
    assert json.loads(run("list", "--json")) == [added]
    assert "viewer-3" in run("list")
    with pytest.raises(ToolbridgeError, match="Nobody is called"):
        run("revoke", "reviewer-2")


@pytest.mark.parametrize(
    "name", ["LEAD-2", "lead -2", "\uff4cead-2", "lead-2\u200b", "lead-2\u3164", " ", "a\nb"]
)
def test_a_name_that_is_the_same_person_or_cannot_be_read_is_refused(file, name):
    file.add("lead-2", "reviewer")
    with pytest.raises(ToolbridgeError):
        file.add(name, "reviewer")
    assert [entry.name for entry in file.read()] == ["lead-2"]


def test_changes_made_at_once_are_all_kept(file):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: file.add(f"reviewer-{n}", "reviewer"), range(8)))
    assert len(file.read()) == 8


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('"version": 1', '"version": 2', "version: Input should be 1"),
        ('"role": "viewer"', '"role": "admin"', r"reviewers\.1\.role"),
        ('"role": "viewer"', '"role": "viewer", "disabled": true', r"reviewers\.1\.disabled"),
        ("viewer-3", "Lead-2", "are the same person"),
        ("  ]", "  ,]", r"line \d+"),
    ],
)
def test_a_faulty_edit_is_named_and_never_overwritten(file, old, new, fault):
    file.add("lead-2", "reviewer")
    file.add("viewer-3", "viewer")
    file.path.write_text(faulty := file.path.read_text().replace(old, new))
    with pytest.raises(ToolbridgeError, match=fault):
        file.add("reviewer-1", "reviewer")
    assert file.path.read_text() == faulty


def test_a_file_saved_on_windows_is_read(file):
    entry, _ = file.add("lead-2", "reviewer")
    file.path.write_text(file.path.read_text(), "utf-8-sig", newline="\r\n")
    assert file.read() == [entry]


@pytest.mark.slow
async def test_the_console_command_serves_until_it_is_terminated(tokens):
    command = [sys.executable, "-m", "toolbridge", "console", "--port", "0"]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        url = (await process.stdout.readline()).decode().split()[-1]
        async with httpx2.AsyncClient(trust_env=False, timeout=60) as caller:
            signed = {"Authorization": f"Bearer {tokens['viewer-3']}"}
            assert (await caller.get(f"{url}/api/requests", headers=signed)).status_code == 200
    finally:
        process.terminate()
        status = await process.wait()
    assert status == 0
