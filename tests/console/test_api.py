"""The JSON API, as a bot uses it."""

import pytest

from tests.support.waiting import eventually, next_event, request_of
from toolbridge.desk import payments


def on(request, action, **fields):
    return {"workflow_id": request.workflow_id, "request_id": request.id, "action": action, **fields}


@pytest.mark.slow
async def test_a_bot_starts_a_refund_approves_it_and_reads_the_answer(client, desk, http):
    bot, id = http("reviewer-1"), f"{client.settings.task_queue}/a b?#%2F"
    body = {"agent": "support", "prompt": "Refund A-2088", "context": {"customer": "c-1"}, "id": id}
    started = await bot.post("/api/runs", json=body)
    assert (started.status_code, started.json()["id"]) == (201, id)

    async def listed():
        return [r for r in (await bot.get("/api/requests")).json() if r["workflow_id"] == id]

    (request,) = await eventually(listed)
    assert request["args"] == {"order_id": "A-2088", "reason": "damaged"}
    decision = {"workflow_id": id, "request_id": request["id"], "action": "approve"}
    verdict = (await bot.post("/api/decisions", json=decision)).json()
    assert (verdict["status"], verdict["decision"]["by"]) == ("settled", "reviewer-1")

    result = await client.run(id).result()
    segment = id.replace("%", "%25").replace("?", "%3F").replace("#", "%23")
    assert (await bot.get(f"/api/runs/{segment}")).json()["state"] == "completed"
    assert (await bot.get(f"/api/events/{segment}")).json()[-1]["result"]["text"] == result.text
    assert "reviewer-1 approved it." in (await bot.get(f"/runs/{segment}")).text
    assert any(row["agent"] == "support" for row in (await bot.get("/api/costs")).json())
    assert len(payments.receipts()) == 1

    late = await http("lead-2").post("/api/decisions", json=decision)
    assert (late.status_code, late.json()) == (409, {"message": "Too late. reviewer-1 approved it."})


async def test_one_person_cannot_make_a_quorum_and_a_faulty_decision_changes_nothing(desk, http):
    run = await desk("Refund B-3001", "c-2")
    request, bot = await request_of(run), http("reviewer-1")
    assert (await bot.post("/api/decisions", json=on(request, "approve"))).json()["status"] == "counted"
    assert (await bot.post("/api/decisions", json=on(request, "approve"))).status_code == 409
    other = http("lead-2")
    for faulty in (
        on(request, "approve", by="reviewer-9"),
        on(request, "approve", arguments={"order_id": "B-3001", "reason": "late"}),
        on(request, "approve", reason="fine"),
        on(request, "resolve", happened="no"),
        on(request, "allow"),
    ):
        assert (await other.post("/api/decisions", json=faulty)).status_code == 422
    assert (await http("viewer-3").post("/api/decisions", json=on(request, "approve"))).status_code == 403
    assert (await run.status()).requests[0].votes == ["reviewer-1"]
    assert payments.receipts() == []


async def test_a_chat_takes_messages_until_it_is_closed(client, desk, http):
    bot = http("reviewer-1")
    body = {"agent": "support", "prompt": "Hello", "chat": True, "context": {"customer": "c-1"}}
    id = (await bot.post("/api/runs", json=body)).json()["id"]
    assert "exists" in (await bot.post("/api/runs", json=body | {"id": id})).json()["message"]
    message = {"workflow_id": id, "text": "Where is A-1042?", "id": "m-1"}
    for _ in range(2):
        assert (await bot.post("/api/messages", json=message)).status_code == 204
    await next_event(client.run(id), "answer", lambda event: "shipped" in event.result.text)
    assert (await bot.post("/api/closures", json={"workflow_id": id})).status_code == 204
    said = [event.text async for event in client.run(id).events() if event.kind == "message"]
    assert said == ["Hello", "Where is A-1042?"]
    refused = await bot.post("/api/messages", json=message | {"id": "m-2"})
    assert (refused.status_code, refused.json()["message"]) == (409, "This chat is closed.")


async def test_mistakes_are_answered_in_words(http):
    bot = http("reviewer-1")
    for response, status, words in [
        (await bot.get("/api/runs/absent"), 404, "no run 'absent'"),
        (await bot.get("/runs/absent"), 404, "Not found"),
        (await bot.get("/api/runs?state=asleep"), 422, "state:"),
        (await bot.get("/api/requests?limit=0"), 422, "limit:"),
        (await bot.post("/api/runs", json={"agent": "support", "prompt": " "}), 400, "prompt is empty"),
        (await bot.post("/api/decisions", content=b"x" * 8_000_001), 413, ""),
    ]:
        assert response.status_code == status
        assert words in response.text


@pytest.mark.parametrize("agent", ["x' OR WorkflowType != '", "\\"])
async def test_a_filter_is_never_read_as_a_query(client, http, agent):
    await client.start("support", "Hello")
    await eventually(client.runs)
    assert (await http("viewer-3").get("/api/runs", params={"agent": agent})).json() == []


async def test_openapi_describes_the_api_and_its_token(http):
    described = (await http("viewer-3").get("/api/openapi.json")).json()
    assert {"/api/requests", "/api/decisions", "/api/runs", "/api/runs/{id}"} <= set(described["paths"])
    assert all(path.startswith("/api/") for path in described["paths"])
    assert described["components"]["securitySchemes"]["HTTPBearer"]["scheme"] == "bearer"
