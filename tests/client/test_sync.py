"""`connect_sync()`, from threads and across a fork, and what type checkers make of it."""

import asyncio
import inspect
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.agents import Till, scripted
from toolbridge import ToolbridgeError, connect, connect_sync
from toolbridge.client import sync
from toolbridge.testing import call


def parrot(messages):
    return next(m.text for m in reversed(messages) if m.role == "user")


async def test_a_run_is_started_followed_and_approved_with_nothing_awaited(serve):
    till = Till(approval=True)
    await serve(scripted([call("pay", order="A", cents=5), "Paid."], till.tool))

    def view():
        run = connect_sync().start("agent", "Pay.")
        request = next(event.request for event in run.events() if event.kind == "request")
        with pytest.raises(TimeoutError):
            connect_sync(timeout=0.3).run(run.id).result()
        with pytest.raises(ToolbridgeError, match="no run 'absent'"):
            connect_sync().run("absent").status()
        run.approve(request.id, by="reviewer-1")
        return run.result().text, [event.kind for event in run.events(follow=False)][-1]

    assert await asyncio.to_thread(view) == ("Paid.", "answer")
    assert till.paid == [("A", 5)]


async def test_threads_share_one_client(serve):
    await serve(scripted(parrot))
    client, texts = await asyncio.to_thread(connect_sync), [f"Message {n}." for n in range(6)]

    def reply(text):
        return client.chat("agent").post(text).result().text

    with ThreadPoolExecutor(6) as threads:
        assert await asyncio.gather(*(asyncio.wrap_future(threads.submit(reply, t)) for t in texts)) == texts


@pytest.mark.slow
async def test_a_client_and_its_handles_survive_a_fork(store, serve):
    await serve(scripted(parrot))
    command = [sys.executable, "-u", Path(__file__).with_name("sync_app.py")]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=120)
    refusal = "This process was forked from one that had used the store"
    lines = [line for line in done.stdout.splitlines() if not line.startswith("[")]
    assert lines == ["Before.", "After.", "completed", "New.", refusal, "0", "Parent."], done.stderr
    assert done.returncode == 0


def public_methods(kind):
    return [name for name, _ in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")]


def test_every_method_is_declared_for_type_checkers():
    """If this fails, add a line such as `NAME = _awaited(Client.NAME)` to toolbridge/client/sync.py."""
    for kind, twin in sync._SYNC_CLASSES.items():
        declared = re.findall(rf"(\w+) = _\w+\({kind.__name__}\.\1\b", inspect.getsource(twin))
        declared += re.findall(r"def (\w+)\(", inspect.getsource(twin))  # it gives one of its own class
        assert {name for name in declared if name[0] != "_"} == set(public_methods(kind)) - set(
            public_methods(kind.__base__)
        )
    assert [*inspect.signature(connect_sync).parameters] == [
        *inspect.signature(connect).parameters,
        "timeout",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_each_methods_type_is_the_async_ones_with_nothing_to_await(checker, tmp_path):
    lines = ["from typing import reveal_type", "from toolbridge.client import sync"]
    for kind, twin in sync._SYNC_CLASSES.items():
        lines += [f"from {kind.__module__} import {kind.__name__}"]
        lines += [f"def of_{kind.__name__}(a: {kind.__name__}, s: sync.{twin.__name__}) -> None:"]
        lines += [f"    reveal_type({side}.{name})" for name in public_methods(kind) for side in "as"]
    (tmp_path / "uses.py").write_text("\n".join(lines))
    options = ["--follow-imports=silent"] if checker == "mypy" else ["--pythonpath", sys.executable]
    command, root = [sys.executable, "-m", checker, *options, "uses.py"], str(Path(sync.__file__).parents[2])
    paths = {"PYTHONPATH": root, "MYPYPATH": root, "HOME": str(tmp_path), "PATH": "/usr/bin"}
    said = subprocess.run(command, cwd=tmp_path, env=paths, capture_output=True, text=True).stdout
    types = [re.sub(r"\b(\w+\.)+(?=\w)", "", found) for found in re.findall(r' is "(.*)"$', said, re.M)]
    assert len(types) == sum("reveal_type(" in line for line in lines), said

    def unawaited(written):
        parameters, _, result = written.rpartition(" -> ")
        result = re.sub(r"^Coroutine(?:Type)?\[Any, Any, (.*)\]$", r"\1", result).removeprefix("Async")
        return f"{parameters} -> " + re.sub(r"\b(Client|Run|Chat|Posted)\b", r"Sync\1", result)

    expected = [unawaited(written).removesuffix(" -> None") for written in types[::2]]  # mypy leaves it out
    assert [written.removesuffix(" -> None") for written in types[1::2]] == expected
