"""Runs that a worker installed from the first release leaves open are finished by today's code."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.audit.archived import archived
from tests.support.encryption import ENCRYPTION_KEY
from tests.support.fleet import ROOT
from tests.support.histories import executions
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import connect

pytestmark = pytest.mark.slow
RELEASED = ROOT / ".venvs" / "released"
APP = str(Path(__file__).with_name("released_app.py"))
AS_RELEASED = {"python": str(RELEASED / "bin" / "python"), "env": {"PYTHONPATH": ""}}


@pytest.fixture(autouse=True)
def installed():
    if not (RELEASED / "installed").exists():
        pytest.skip("`make test-all` installs the first release")


def plan(order, **fields):
    return json.dumps({"order": order, **fields})


def payments():
    return sorted(Path("payments").read_text().split())


async def stop(worker):
    worker.terminate()
    await eventually(lambda: worker.poll() is not None)


async def approve(run, but=(), by="reviewer-1"):
    request = await request_of(run, but=but)
    await run.approve(request.id, by=by)
    return request


@pytest.mark.hasty
@pytest.mark.own_server
async def test_runs_that_the_first_release_left_open_are_finished(fleet, client):
    keys = {"TOOLBRIDGE_ENCRYPTION_KEYS": ENCRYPTION_KEY}
    secret_env = keys | {"TOOLBRIDGE_TASK_QUEUE": "secret"}
    with pytest.MonkeyPatch.context() as env:
        for name, value in secret_env.items():
            env.setenv(name, value)
        secret_client = await connect()
    old = await fleet.worker(app=APP, **AS_RELEASED)
    old_secret = await fleet.worker(app=APP, **AS_RELEASED | {"env": AS_RELEASED["env"] | secret_env})

    half = await client.start("shop", plan("half", people=2))
    doubt = await client.start("shop", plan("doubt"))
    long = await client.start("shop", plan("long", looks=7))
    secret = await secret_client.start("shop", plan("secret"))
    chat = client.chat("shop")
    await chat.submit(plan("chat"))
    for run in (half, doubt, chat):
        await approve(run)
    await next_event(chat, "answer")
    doubtful = await request_of(doubt, "in_doubt")
    await request_of(long)
    await request_of(secret)
    assert len(await executions(long)) > 1
    told = {run: await story(run) for run in (half, doubt, long, secret, chat)}
    assert [event.request.context for event in told[half] if event.request] == [None]  # the old code answered
    await stop(old)
    await stop(old_secret)

    await fleet.worker(app=APP)
    await fleet.worker(app=APP, env=secret_env)
    await approve(half, by="reviewer-2")
    await doubt.resolve(doubtful.id, by="reviewer-1", happened=True, result="seen")
    await approve(long)
    await approve(secret)
    assert (await chat.send(plan("chat"))).text.endswith("That call gave: paid chat")
    await chat.close()

    texts = [(await run.result()).text for run in (half, doubt, long, secret)]
    assert texts == ["paid half", "seen", "paid long", "paid secret"]
    assert (await half.result()).calls[0].approved_by == ["reviewer-1", "reviewer-2"]
    assert payments() == ["chat", "doubt", "half", "long", "secret"]
    for run, before in told.items():
        after = (await story(run))[: len(before)]
        assert [(e.kind, e.at, e.text, e.call) for e in after] == [
            (e.kind, e.at, e.text, e.call) for e in before
        ]


@pytest.mark.usefixtures("store", "signing")
async def test_signing_and_the_archive_are_turned_on_under_a_request_that_it_opened(fleet, client):
    old = await fleet.worker(app=APP, **AS_RELEASED)
    run = await client.start("shop", plan("half", people=2))
    first = await request_of(run)
    await run.handle.signal("decide", {"request_id": first.id, "action": "approve", "by": "reviewer-1"})
    await next_event(run, "decision")
    await stop(old)
    await fleet.worker(app=APP)
    await approve(run, by="reviewer-2")
    assert (await approve(run, but=[first])).votes == ["reviewer-2"]
    assert ((await run.result()).text, payments()) == ("paid half", ["half"])
    assert (await archived(client, 1))[0].call.approved_by == ["reviewer-2", "reviewer-1"]


async def test_the_first_release_finishes_an_ordinary_run_that_todays_code_began(fleet, client):
    new = await fleet.worker(app=APP)
    run = await client.start("shop", plan("back", people=2, looks=1))
    await approve(run)
    await stop(new)
    old = await fleet.worker(app=APP, **AS_RELEASED)
    await approve(run, by="reviewer-2")
    assert ((await run.result()).text, payments()) == ("paid back", ["back"])
    assert "ondeterminism" not in old.log.read_text()


async def test_a_signal_that_the_first_release_refused_stays_refused_on_replay(fleet, client):
    old = await fleet.worker(app=APP, **AS_RELEASED)
    run = await client.start("shop", plan("first"))
    request = await request_of(run)
    decision = {"request_id": request.id, "action": "approve", "by": "reviewer-1", "seen": "0"}
    await run.handle.signal("decide", decision)
    refused = await next_event(run, "decision")
    await stop(old)
    await fleet.worker(app=APP)
    assert (await next_event(run, "decision")).verdict == refused.verdict
    assert not Path("payments").exists()
    await run.handle.signal("decide", decision)  # today's code knows the field
    assert (await run.result()).text == "paid first"


def released_examples():
    pages = sorted((RELEASED / "source").glob("**/*.md"))
    found = {page.stem: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S) for page in pages}
    return {f"{page}-{number}": code for page in found for number, code in enumerate(found[page], 1)}


def test_the_examples_in_the_first_releases_docs_still_run(env):
    examples = released_examples()
    assert len(examples) > 5
    for name, code in examples.items():
        os.mkdir(name)
        Path(name, "example.py").write_text(code)
        is_test = "\ndef test_" in code
        for command in (
            [["-m", "toolbridge", "init"], ["-m", "pytest", "example.py"]] if is_test else [["example.py"]]
        ):
            done = subprocess.run(
                [sys.executable, *command], cwd=name, capture_output=True, text=True, timeout=120
            )
            assert done.returncode == 0, f"{name}: {done.stdout}{done.stderr}"
