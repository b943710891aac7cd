"""A revoked reviewer's vote does not count, wherever it or the next one comes from."""

import json
from pathlib import Path
from socket import socket

import httpx2
import pytest

from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, scripted
from tests.support.waiting import eventually, request_of
from toolbridge import Approval, DecisionRefused, connect
from toolbridge.console import serve_console
from toolbridge.reviewers.accounts import Reviewers
from toolbridge.reviewers.revoking import publish_revocations
from toolbridge.testing import call
from toolbridge.worker import serve as serve_agents

PAY = [call("pay", order="A", cents=5), "Paid."]


@pytest.fixture
def reviewers(env):
    file = Reviewers(Path(".toolbridge/reviewers.json"))
    file.add("lead-1", "reviewer")
    return file


async def votes(run):
    return [request.votes for request in (await run.status()).requests]


async def test_revoking_voids_a_vote_and_one_who_returns_votes_afresh(
    signing, store, reviewers, client, launch
):
    till = Till(approval=Approval(quorum=2))
    run = await launch(scripted(PAY, till.tool))
    request = await request_of(run)
    first = await run.approve(request.id, by="lead-1")

    async def listed():
        return [each for each in await client.pending() if each.votes]

    await eventually(listed)
    assert "1 open request" in (await cli("reviewers", "revoke", "LEAD-1")).stdout
    assert await votes(run) == [[]]
    assert "void" in (await run.follow_up(first.decision.id)).message
    for decide in (run.approve, run.deny):
        with pytest.raises(DecisionRefused, match="Lead-1 has been revoked"):
            await decide(request.id, by="Lead-1")
    await cli("reviewers", "add", "lead-1")
    assert (await run.approve(request.id, by="lead-1")).status == "counted"
    await run.approve(request.id, by="lead-2")
    (paid,) = (await run.result()).calls
    assert (paid.approved_by, till.paid) == (["lead-1", "lead-2"], [("A", 5)])
    assert [verdict.status for verdict in paid.decisions] == ["refused", "counted", "settled"]
    assert [record["proof"] for record in await eventually(lambda: cli_json("audit", "--verify"))] == [
        "verified"
    ]


async def test_the_console_tells_of_a_revocation_that_temporal_missed(reviewers, client, launch, env):
    till = Till(approval=Approval(quorum=2))
    run = await launch(scripted(PAY, till.tool))
    request = await request_of(run)
    await run.approve(request.id, by="lead-1")
    _, token = reviewers.add("lead-2", "reviewer")
    with env.context() as away, socket() as unused:
        unused.bind(("127.0.0.1", 0))  # it never listens
        away.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{unused.getsockname()[1]}")
        assert "votes may still count" in (await cli("reviewers", "revoke", "lead-1", code=1)).stderr
    assert [entry.name for entry in reviewers.read()] == ["lead-2"]
    body = {"action": "approve", "workflow_id": run.id, "request_id": request.id}
    async with serve_console(client, port=0) as console, httpx2.AsyncClient(trust_env=False) as http:
        sent = await http.post(
            f"{console.url}/api/decisions", json=body, headers={"Authorization": f"Bearer {token}"}
        )
    assert (sent.json()["status"], await votes(run), till.paid) == ("counted", [["lead-2"]], [])
    assert "revoked already" in (await cli("reviewers", "revoke", "lead-1")).stdout


async def test_the_tools_worker_stops_an_approval_that_the_run_has_counted(reviewers, client, serve):
    till = Till(approval=Approval(quorum=2), queue="payments")
    agent = scripted(PAY, till.tool)
    await serve(agent, queues=[client.settings.task_queue])
    request = await request_of(run := await client.start("agent", "Pay."))
    await run.approve(request.id, by="lead-1")
    assert (await run.approve(request.id, by="lead-2")).status == "settled"
    reviewers.revoke("lead-1")
    await publish_revocations(client, reviewers)
    async with serve_agents(await connect(), [agent], [f"{client.settings.queue_prefix}payments"]):
        again = await request_of(run, but=[request])
        assert (again.votes, till.paid) == (["lead-2"], [])
        await run.handle.signal("decide", {"request_id": again.id, "action": "approve", "by": "lead-1"})
        third = await request_of(run, but=[request, again])
        assert (third.votes, till.paid) == (["lead-2"], [])
        await run.approve(third.id, by="lead-3")
        assert (await run.result()).calls[0].approved_by == ["lead-2", "lead-3"]


async def test_a_revoked_vote_that_nothing_happened_runs_nothing_again(reviewers, client, launch):
    till = Till(OSError(), approval=Approval(quorum=2))
    run = await launch(scripted(PAY, till.tool))
    request = await request_of(run)
    for name in ("lead-1", "lead-2"):
        await run.approve(request.id, by=name)
    doubt = await request_of(run, "in_doubt")
    await run.resolve(doubt.id, by="lead-1", happened=False)
    reviewers.revoke("lead-1")
    await publish_revocations(client, reviewers)
    assert (await run.resolve(doubt.id, by="lead-2", happened=False)).status == "counted"
    await run.resolve(doubt.id, by="lead-2", happened=True)
    (paid,) = (await run.result()).calls
    assert [verdict.status for verdict in paid.decisions] == [
        "counted",
        "settled",
        "refused",
        "counted",
        "settled",
    ]
    assert len(till.runs) == 1


def test_a_released_file_opens_and_can_be_changed(tmp_path):
    entry = {
        "name": "lead-1",
        "role": "reviewer",
        "token_sha256": "0" * 64,
        "added_at": "2026-01-01T00:00:00Z",
    }
    (path := tmp_path / "reviewers.json").write_text(json.dumps({"version": 1, "reviewers": [entry]}))
    assert ([each.name for each in Reviewers(path).read()], Reviewers(path).revoked()) == (["lead-1"], {})
    Reviewers(path).revoke("Lead-1")
    assert (Reviewers(path).read(), list(Reviewers(path).revoked())) == ([], ["lead-1"])
