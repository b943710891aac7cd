"""What a child says that it did. Its parent asks once it has ended, even by being terminated."""

from datetime import timedelta

from toolbridge.records.children import Account
from toolbridge.records.state import OpenCall, Stage
from toolbridge.records.text import clip, compact_json, describe
from toolbridge.workflows.billing import spent_so_far
from toolbridge.workflows.journal import Journal

_ACTING = (Stage.RUNNING, Stage.AWAITING_CALLBACK, Stage.ACCEPTING, Stage.DELEGATED, Stage.ACCOUNTING)


def effects_of(call: OpenCall) -> list[str]:
    record, account = call.record, call.account
    if account and not (account.unsure and record.outcome == "ok"):
        return account.effects
    if record.outcome == "ok" and record.attempts and call.policy and call.policy.effect != "read":
        return [f"{describe(record.tool, record.arguments, 200)} gave: {clip(record.result, 300)}"]
    return []


def account_of(journal: Journal) -> Account:
    state = journal.state
    unfinished = [call for call in state.calls if call.stage is not Stage.DONE]
    account = Account(
        ending="it was terminated",
        effects=[*(state.acted or ()), *(line for call in unfinished for line in effects_of(call))],
        settled=state.settled,
        spend=spent_so_far(journal),
    )
    for call in unfinished:
        policy, record = call.policy, call.record
        if (
            policy
            and policy.effect != "read"
            and not record.outcome
            and (call.stage in _ACTING or call.unknown_since)
        ):
            account.unsure.append(describe(record.tool, record.arguments, 200))
            account.may_land_for = max(account.may_land_for, policy.timeout + (policy.settle or timedelta(0)))
    for event in journal.events:
        if event.kind == "ended":
            account.ending = event.text
        elif event.kind == "answer" and (result := event.result).stopped == "done":
            account.answer = result.text if result.output is None else compact_json(result.output)
        elif event.kind == "answer":
            account.ending = f"it stopped as {event.result.stopped}"
    return account
