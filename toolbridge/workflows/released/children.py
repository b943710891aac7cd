"""The released handlers for sub-agents."""

from toolbridge.records.base import digest
from toolbridge.records.children import SubagentResult, SubagentUpdate
from toolbridge.records.usage import Spend
from toolbridge.workflows.run import billing

from . import rules
from .moves import Moves
from .records import ChildEnded, Stage


def begin(moves: Moves) -> None:
    journal, record, agent = moves.journal, moves.record, moves.policy.agent or ""
    if moves.stop_if_halted():
        return None
    if not record.arguments["task"].strip():
        return moves.give_up("error", "Not run: the task is empty.")
    allowance = rules.allowance(journal)
    if allowance is not None and allowance <= 0:
        return moves.give_up("error", "Not run: the limit on cost is reached.")
    # The same in every execution, so that Temporal itself refuses a second start.
    place = digest(journal.workflow_id, journal.first_run_id, record.id)[:12]
    parent = journal.workflow_id.encode()[:90].decode(errors="ignore")
    record.child, moves.call.allowance = f"{parent}.{agent[:20]}-{place}", allowance
    moves.enter(Stage.DELEGATED)
    return journal.add("child", call_id=record.id, child=record.child, text=agent)


def heard(moves: Moves, news: SubagentUpdate) -> None:
    """The child's requests and waits become part of this run's events."""
    call, journal = moves.call, moves.journal
    before = call.news
    if call.stage is not Stage.DELEGATED or (before and news.order <= before.order):
        return
    _settle_requests(moves, news.settled, but={request.id for request in news.requests})
    call.news = news
    known = {request.id: request for request in before.requests} if before else {}
    for request in news.requests:
        if request.id not in known:
            journal.add("request", call_id=moves.record.id, request=request)
        elif request.escalations != known[request.id].escalations:
            moves.tell_of_escalation(request)
    for wait in news.waits:
        if not (before and wait in before.waits):
            journal.add("pending", call_id=moves.record.id, wait=wait)


def _settle_requests(moves: Moves, settled: dict[str, str], but: set[str]) -> None:
    for request in moves.call.news.requests if moves.call.news else ():
        if request.id not in but:
            how = settled.get(request.id, "It is no longer open.")
            rules.remember(moves.state.settled, request.id, how, most=200)
            moves.journal.add("settled", call_id=moves.record.id, request=request, text=how)


def ended(moves: Moves, _: ChildEnded) -> None:
    moves.enter(Stage.ACCOUNTING)


def accounted(moves: Moves, account: SubagentResult) -> None:
    call = moves.call
    _settle_requests(moves, account.settled, but=set())
    billing.bill_child(moves.journal, account.spend or (call.news.spend if call.news else Spend()))
    call.news, call.account = None, account
    moves.heed_guard(account.blocked)
    if not account.unsure:
        return conclude(moves)
    call.unknown_since, call.may_land_until = moves.now(), moves.now() + account.may_land_for
    return moves.find_out()


def conclude(moves: Moves) -> None:
    """Only `ok` may be said of a call that had an effect, even if the child then stopped."""
    account = moves.call.account
    assert account is not None
    text = account.text + ("\nThose did not happen, as a person confirmed." if account.unsure else "")
    if account.answer is not None or account.effects:
        moves.end("ok", text)
    else:
        moves.give_up("error", text)
