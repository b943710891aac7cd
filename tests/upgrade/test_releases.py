"""Runs that a worker installed from a release leaves open are finished by today's code."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.audit.archived import archived
from tests.support.agents import unique
from tests.support.encryption import ENCRYPTION_KEY
from tests.support.fleet import ROOT
from tests.support.histories import executions, save_histories
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import connect
from toolbridge.records import names
from toolbridge.temporal.attributes import ensure_attributes

pytestmark = pytest.mark.slow
APP = str(Path(__file__).with_name("released_app.py"))
FORMAT_1, FORMAT_2 = "7eabd34", "f84670f"
each_release = pytest.mark.parametrize("release", [FORMAT_1, FORMAT_2])


def folder_of(release):
    folder = ROOT / ".venvs" / f"release-{release}"
    if not (folder / "installed").exists():
        pytest.skip("`make test-all` installs the releases")
    return folder


async def released_worker(fleet, release, env=()):
    python = str(folder_of(release) / "bin" / "python")
    return await fleet.worker(app=APP, python=python, env={"PYTHONPATH": "", **dict(env)})


async def start(client, prompt=None, agent="shop"):
    """With the input that a released client sent. With no prompt it is a chat."""
    given = {"agent": agent, "prompt": prompt} if prompt else {"agent": agent, "idle_timeout": "P1D"}
    about = {"agent": agent, "title": "", "chat": not prompt, "fingerprint": ""}
    await ensure_attributes(client.temporal)
    await client.temporal.start_workflow(
        names.WORKFLOW,
        given,
        id=(id := unique()),
        task_queue=client.settings.task_queue,
        memo={"about": about},
    )
    return client.run(id) if prompt else client.chat(agent, id=id)


def plan(order, **fields):
    return json.dumps({"order": order, **fields})


def payments():
    return sorted(Path("payments").read_text().split())


async def stop(worker):
    worker.terminate()
    await eventually(lambda: worker.poll() is not None)


async def approve(run, but=(), by="reviewer-1"):
    request = await request_of(run, but=but)
    decision = {"request_id": request.id, "action": "approve", "by": by}
    await run._temporal.get_workflow_handle(request.workflow_id).signal("decide", decision)
    return request


@each_release
@pytest.mark.hasty
@pytest.mark.own_server
async def test_runs_that_a_release_left_open_are_finished(fleet, client, release):
    keys = {"TOOLBRIDGE_ENCRYPTION_KEYS": ENCRYPTION_KEY}
    secret_env = keys | {"TOOLBRIDGE_TASK_QUEUE": "secret"}
    with pytest.MonkeyPatch.context() as env:
        for name, value in secret_env.items():
            env.setenv(name, value)
        secret_client = await connect()
    old, old_secret = await released_worker(fleet, release), await released_worker(fleet, release, secret_env)

    half = await start(client, plan("half", people=2))
    doubt = await start(client, plan("doubt"))
    long = await start(client, plan("long", looks=7))
    secret = await start(secret_client, plan("secret"))
    chat = await start(client)
    await chat.submit(plan("chat"))
    for run in (half, doubt, chat):
        await approve(run)
    await next_event(chat, "answer")
    doubtful = await request_of(doubt, "in_doubt")
    await request_of(long)
    await request_of(secret)
    assert len(await executions(long)) > 1
    told = {run: await story(run) for run in (half, doubt, long, secret, chat)}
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
    for order in ("chat", "half"):  # the keys that those runs held by themselves now hold for all runs
        assert (await client.key("pay", order)).state == "done"
    assert payments() == ["chat", "doubt", "half", "long", "secret"]
    for run, before in told.items():
        after = (await story(run))[: len(before)]
        assert [(e.kind, e.at, e.text, e.call) for e in after] == [
            (e.kind, e.at, e.text, e.call) for e in before
        ]


@pytest.mark.usefixtures("store", "signing")
async def test_signing_and_the_archive_are_turned_on_under_a_request_that_it_opened(fleet, client):
    old = await released_worker(fleet, FORMAT_1)
    run = await start(client, plan("half", people=2))
    first = await request_of(run)
    await run.handle.signal("decide", {"request_id": first.id, "action": "approve", "by": "reviewer-1"})
    await next_event(run, "decision")
    await stop(old)
    await fleet.worker(app=APP)
    await run.approve(first.id, by="reviewer-2")
    again = await request_of(run, but=[first])
    assert again.votes == ["reviewer-2"]
    await run.approve(again.id, by="reviewer-1")
    assert ((await run.result()).text, payments()) == ("paid half", ["half"])
    assert (await archived(client, 1))[0].call.approved_by == ["reviewer-2", "reviewer-1"]


@pytest.mark.usefixtures("store")
async def test_callbacks_sub_agents_and_held_keys_of_format_2_carry_on(fleet, client):
    old = await released_worker(fleet, FORMAT_2)
    callback, tree = await start(client, plan("callback")), await start(client, plan("child"), "triage")
    done, claimed = [await start(client, plan(order, tool="held")) for order in ("done", "claimed")]
    tree_chat = await start(client, agent="triage")
    await tree_chat.submit(plan("tree"))
    for run in (callback, done, tree_chat):
        await approve(run)
    wait = (await next_event(callback, "pending")).wait
    await next_event(tree_chat, "answer")
    await done.result()
    await request_of(tree)
    await request_of(claimed)
    await archived(client, 3)
    await stop(old)
    if os.environ.get("SAVE_HISTORIES"):
        await save_histories(client, "locks and records of format 2", runs=False)

    await fleet.worker(app=APP)
    for order, answer in (("done", "gave: paid done"), ("claimed", "still open")):
        assert answer in (await (await client.start("shop", plan(order, tool="held"))).result()).text
    await callback.complete(wait.call_id, result="arrived")
    await approve(tree)
    await approve(claimed)
    assert [(await run.result()).text for run in (callback, tree, claimed)] == [
        "arrived",
        "paid child",
        "paid claimed",
    ]
    assert (await tree_chat.send(plan("tree"))).text.endswith("That call gave: paid tree")
    assert payments() == ["callback", "child", "claimed", "done", "tree"]
    paid = {record.call.arguments.get("order") for record in await archived(client, 8)}
    assert paid == {None, *payments()}


async def test_a_signal_that_the_first_release_refused_stays_refused_on_replay(fleet, client):
    old = await released_worker(fleet, FORMAT_1)
    run = await start(client, plan("first"))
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


def released_examples(release):
    """The guide's files make one program, which today's guide shows too."""
    source = folder_of(release) / "source"
    pages = [
        page for page in sorted([source / "README.md", *source.glob("docs/*.md")]) if page.stem != "guide"
    ]
    found = {page.stem: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S) for page in pages}
    return {f"{page}-{number}": code for page in found for number, code in enumerate(found[page], 1)}


@each_release
def test_the_examples_in_a_releases_docs_still_run(env, release):
    examples = released_examples(release)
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
