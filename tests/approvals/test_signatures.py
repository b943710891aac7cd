"""With trusted keys, only signed decisions count."""

import base64
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.sdk.v1 import WorkflowMetadata

from tests.approvals.forger import scheduled_by_hand, task_of
from tests.support.agents import Till, by_order, scripted
from tests.support.resetting import reset_to
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import Approval, DecisionRefused, ToolbridgeError, connect, tool
from toolbridge.client.decisions import decision_of
from toolbridge.records.base import digest
from toolbridge.records.decisions import Decision
from toolbridge.records.signatures import Origin, Subject
from toolbridge.records.tasks import Grant
from toolbridge.settings import load_settings
from toolbridge.signing import new_pair, signature_error_in, signed
from toolbridge.testing import call
from toolbridge.worker import serve as serving
from toolbridge.workflows.run.workflow import AgentRun

pytestmark = pytest.mark.usefixtures("signing")
PAY = call("pay", order="A", cents=500)


async def signed_approval(client, run, request, key=None, **fields):
    subject = await run.handle.query(AgentRun.subject, request.id)
    decision = decision_of(**{"request_id": request.id, "action": "approve", "by": "reviewer-1"} | fields)
    return signed(key or client.settings.signing_key.get_secret_value(), subject, decision)


async def verdict_on(run, decision, **changes):
    decision = decision.model_copy(update=changes)
    await run.handle.signal("decide", decision)
    return await eventually(lambda: run.handle.query(AgentRun.verdict, decision.id))


async def with_keys(env, signing="", trusted=""):
    env.setenv("TOOLBRIDGE_SIGNING_KEY", signing)
    env.setenv("TOOLBRIDGE_TRUSTED_KEYS", trusted)
    return await connect()


@pytest.mark.history
async def test_an_unsigned_altered_borrowed_or_untrusted_decision_settles_nothing(client, launch):
    till = Till(approval=Approval(groups=["finance"]))
    run = await launch(scripted([PAY, "Done."], till.tool))
    other = await client.start("agent", "Go.")
    request, others = await request_of(run), await request_of(other)

    async def told(of=(run, request), key=None, **changes):
        verdict = await verdict_on(
            run, await signed_approval(client, *of, key, groups=["support"]), **changes
        )
        assert verdict.status == "refused"
        return verdict.message

    assert "not signed" in await told(signature=None, groups=["finance"])
    assert "not signed" in await told(signature=None, groups=["finance"], action="deny")
    assert "TOOLBRIDGE_TRUSTED_KEYS" in await told(key=bytes(32))
    assert "altered" in await told(groups=["finance"])
    assert "altered" in await told(args={"order": "A", "cents": 900_000})
    assert "altered" in await told((other, others), request_id=request.id)
    assert "altered" in await told(sent_at=datetime.min.replace(tzinfo=UTC))
    assert "in finance" in await told()
    assert ([r.id for r in (await run.status()).requests], till.paid) == ([request.id], [])
    shown = await run.handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    assert "Only signed decisions count" in shown.current_details

    await run.approve(request.id, by="reviewer-1", groups=["finance"])
    assert ((await run.result()).calls[0].outcome, till.paid) == ("ok", [("A", 500)])


SUBJECT = Subject(
    run=Origin(workflow_id="run-1", agent="support", context={"customer": "c-1"}, started_by="s", seal="0"),
    call_id="1-1",
    tool="pay",
    args={"cents": 500, "order": "é"},
    preview="Pay 5.00.",
)
SENT = Decision(
    request_id="r", action="approve", by="a", groups=["g"], id="d", sent_at="2026-01-01T01:00+01:00"
)


def test_a_signature_covers_every_field():
    private, public = map(base64.b64decode, new_pair())
    sent = signed(private, SUBJECT, SENT)
    assert (
        signature_error_in([bytes(32), public], SUBJECT, Decision.model_validate_json(sent.to_json())) is None
    )
    subjects = [SUBJECT.model_copy(update={name: "x"}) for name in Subject.model_fields.keys() - {"run"}]
    subjects += [
        SUBJECT.model_copy(update={"run": SUBJECT.run.model_copy(update={n: "x"})})
        for n in Origin.model_fields
    ]
    assert {signature_error_in([public], subject, sent) for subject in subjects} == {"altered"}
    for name in Decision.model_fields.keys() - {"signature", "args"}:  # an edit's are the subject's
        value = datetime.now(UTC) if name == "sent_at" else "x"
        assert signature_error_in([public], SUBJECT, sent.model_copy(update={name: value})) == "altered", name
    garbled = sent.signature.model_copy(update={"value": "é!"})
    assert signature_error_in([public], SUBJECT, sent.model_copy(update={"signature": garbled})) == "altered"


def test_what_is_signed_never_changes_since_archives_depend_on_it():
    assert (
        signed(bytes(32), SUBJECT, SENT).signature.value
        == "VAzSO36xOAVGQkKg0eq5A5zngA03SjAV4JPpA62gHP4jzKcAgwOUTlLihdq0d0QyYFi/rzY0SVYLxkm6BkTMDQ=="
    )


@pytest.mark.history
async def test_a_signed_edit_is_paid_with_its_defaults_filled_in(launch):
    paid = []

    @tool(approval=Approval(quorum=2), queue="payments", key=by_order)
    def pay(order: str, cents: int, rate: float = 1.0) -> None:
        """Pay."""
        paid.append((cents, rate))

    run = await launch(scripted([PAY, "Done."], pay), context={"customer": "c-1", "_token": "hidden"})
    first = await request_of(run)
    await run.approve(first.id, by="reviewer-1", args={"cents": 400, "order": "B"})
    await run.approve((await request_of(run, but=[first])).id, by="reviewer-2")
    assert ((await run.result()).calls[0].approved_by, paid) == (["reviewer-1", "reviewer-2"], [(400, 1.0)])


async def test_an_activity_scheduled_by_hand_pays_nothing(client, launch):
    approval = Approval(when=lambda args, ctx: args.cents > 100)
    till = Till(approval=approval, queue="payments", key=by_order)
    run = await launch(scripted([PAY, "Done."], till.tool))
    await run.approve((await request_of(run)).id, by="reviewer-1")
    await run.result()
    queue, real = await task_of(run, "pay")

    async def tried(*, id=None, own_first_run=True, **changes):
        task = real.model_copy(update={"first": None, "gate_confirmed": True} | changes)
        report = await scheduled_by_hand(client, queue, task, id=id, own_first_run=own_first_run)
        return report.status, report.text

    no_proof = "refused", "Not run: the tool's worker found no proof that it was approved."
    assert await tried() == await tried(id=run.id) == no_proof
    assert await tried(grant=Grant(args_digest=digest(real.args), by=["reviewer-1"])) == no_proof
    assert await tried(grant=Grant(args_digest=digest(real.args), by=[])) == no_proof  # a forged waiver
    assert "not scheduled by the run" in (await tried(id=run.id, own_first_run=False))[1]
    small = {"order": "A", "cents": 1}
    waiver = Grant(args_digest=digest(small), by=[])
    assert "its key" in (await tried(args=small, grant=waiver, key="another"))[1]
    assert till.paid == [("A", 500)]
    # The same road is open to a call that truly needs nobody, which shows that the others were real tries.
    assert await tried(args=small, grant=waiver) == ("ok", "paid 1")


@pytest.mark.history
async def test_a_main_worker_that_checks_nothing_gets_nothing_paid(client, env, signing):
    till = Till(approval=True, queue="payments")
    agent, careless = scripted([PAY, "Done."], till.tool), await with_keys(env)
    async with (
        serving(careless, [agent], [client.settings.task_queue]),
        serving(client, [agent], [f"{client.settings.queue_prefix}payments"]),
    ):
        run = await careless.start("agent", "Pay.")
        first = await request_of(run)
        await run.approve(first.id, by="anyone")
        second = await request_of(run, but=[first])
        assert (second.votes, till.paid) == ([], [])
        await client.run(run.id).approve(second.id, by="reviewer-1")
        assert ((await run.result()).calls[0].approved_by, till.paid) == (["reviewer-1"], [("A", 500)])


@pytest.mark.history
async def test_turning_it_on_and_rotating_keys_loses_no_request_and_breaks_no_replay(client, env):
    till, (old, new) = Till(approval=Approval(quorum=3)), (new_pair(), new_pair())
    agent, plain = scripted([PAY, "Done."], till.tool), await with_keys(env)
    before, after = await with_keys(env, *old), await with_keys(env, *new)
    async with serving(plain, [agent]):
        run = await plain.start("agent", "Pay.")
        first = await request_of(run)
        await run.approve(first.id, by="unsigned-1")
    async with serving(before, [agent]):
        await before.run(run.id).approve(first.id, by="old-2")
        with pytest.raises(DecisionRefused, match="TRUSTED_KEYS"):
            await after.run(run.id).approve(first.id, by="new-3")
        so_far = await story(run)
    async with serving(after, [agent]):
        await after.run(run.id).approve(first.id, by="new-3")
        second = await request_of(run, but=[first])
        assert (second.votes, till.paid) == (["new-3"], [])
        for name in ("unsigned-1", "old-2"):
            await after.run(run.id).approve(second.id, by=name)
        await run.result()
    assert ((await story(run))[: len(so_far)], till.paid) == (so_far, [("A", 500)])


@pytest.mark.slow
async def test_a_decision_is_signed_while_no_worker_is_up(client):
    till = Till(approval=True)
    async with serving(client, [agent := scripted([PAY, "Done."], till.tool)]):
        run = await client.start("agent", "Pay.")
        request = await request_of(run)
    assert (await run.approve(request.id, by="reviewer-1")).status == "unconfirmed"
    async with serving(client, [agent]):
        await run.result()
    assert till.paid == [("A", 500)]


async def test_a_retry_is_proved_again_without_asking_the_preview(launch):
    def preview(args, ctx):
        assert not till.runs
        return "Pay."

    till = Till(RuntimeError(), effect="idempotent", approval=Approval(preview=preview))
    run = await launch(scripted([PAY, "Done."], till.tool))
    await run.approve((await request_of(run)).id, by="reviewer-1")
    assert [attempt.status for attempt in (await run.result()).calls[0].attempts] == ["unknown", "ok"]


@pytest.mark.slow
@pytest.mark.hasty
async def test_a_proof_holds_across_continue_as_new_and_a_reset(client, launch):
    till = Till(approval=Approval(quorum=2, timeout=timedelta(hours=1)), timeout=timedelta(seconds=3))
    run = await launch(scripted([PAY, "Done."], till.tool))
    request, began_as = await request_of(run), (await run.handle.describe()).run_id
    await run.approve(request.id, by="reviewer-1")
    while (await run.handle.describe()).run_id == began_as:
        await verdict_on(run, decision_of(request_id=request.id, action="deny", by="anyone"))
    await run.approve(request.id, by="reviewer-2")
    await run.result()
    await reset_to(run, "pay")
    doubt = (await next_event(run, "request", lambda event: event.request.kind == "in_doubt")).request
    for name in ("reviewer-1", "reviewer-2"):
        await run.resolve(doubt.id, by=name, happened=False)
    assert ((await run.result()).calls[0].outcome, len(till.paid)) == ("ok", 2)


@pytest.mark.parametrize("name", ["TOOLBRIDGE_SIGNING_KEY", "TOOLBRIDGE_TRUSTED_KEYS"])
@pytest.mark.parametrize("value", ["c2VjcmV0", ",", " "])
def test_a_mistyped_key_is_an_error_that_does_not_show_it(env, name, value):
    env.setenv(name, value)
    with pytest.raises(ToolbridgeError, match=f"^{name}: a key is 32 bytes in base64. Make a pair with"):
        load_settings()


def test_keys_are_read_as_people_type_them(env, signing):
    env.setenv("TOOLBRIDGE_TRUSTED_KEYS", f" {signing} , {new_pair()[1].rstrip('=')},\n")
    settings = load_settings()
    assert (settings.trusted_keys[0], len(settings.trusted_keys)) == (base64.b64decode(signing), 2)
    assert repr(settings.signing_key.get_secret_value()) not in repr(settings)
