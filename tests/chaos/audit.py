"""Counting what went wrong, from the payment service's log and Temporal's histories."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.chaos.people import STEPS, bookings
from tests.support.waiting import eventually
from toolbridge.audit.verifying import SOUND, verification_of
from toolbridge.records import names
from toolbridge.records.tenants import tenant_of


@dataclass
class Report:
    faults: dict
    """For each kind of fault, the orders that had it."""
    payments: int
    doubts: int
    late_results: int
    recoveries: list
    """(seconds from a SIGKILL to the end of a run that it hit, whether the run waited for nothing else)"""

    def show(self, injected):
        print("  injected:", ", ".join(f"{count} {name}" for name, count in sorted(injected.items())))
        print(f"  {self.payments} payments; {self.doubts} calls went to a person as in doubt")
        print(f"  {self.late_results} results were reported late")
        for name, orders in self.faults.items():
            print(f"  {len(orders):4} {name}", *orders[:5])
        alone = [seconds for seconds, only in self.recoveries if only]
        for title, times in [
            ("that kill alone", alone),
            ("all", [seconds for seconds, _ in self.recoveries]),
        ]:
            if times:
                figures = f"median {statistics.median(times):.1f} s, worst {max(times):.1f} s"
                print(f"  SIGKILL to the run's end, {title}: {len(times)} runs, {figures}")


async def audit(client, fleet, cases, saboteur):
    paid = defaultdict(list)
    for payment in fleet.payments():
        paid[payment["order"]].append(payment)
    records = await _archive(client)
    archived = {
        _mark(record.call)
        for record in records
        if verification_of(record, client.settings.trusted_keys) in SOUND
    }
    limited = Counter(case.context["shop"] for case in cases if case.tool == "limited" and paid[case.order])
    checks = {
        "duplicate effects": lambda case: len(paid[case.order]) > 1,
        "unapproved effects": lambda case: not all(_approved(case, payment) for payment in paid[case.order]),
        "lost decisions": lambda case: (
            case.finished
            and not (case.reset or case.road == "interrupted")
            and not set(case.acknowledged) <= _judged(case)
        ),
        "calls missing from the archive, or not verified": lambda case: any(
            call.requests and _mark(call) not in archived for call in _calls(case)
        ),
        "half-done exchanges, or double undos": lambda case: (
            case.tool == "exchange" and case.finished and _is_broken(fleet, case, bool(paid[case.order]))
        ),
        "payments past a limit": lambda case: (
            case.tool == "limited" and limited[case.context["shop"]] > 2 and paid[case.order]
        ),
        "calls that met another tenant's key": lambda case: any(
            tenant_of(other) != tenant_of(id)
            for id, result in case.results.items()
            for call in result.calls
            for other in filter(None, [call.repeats, call.key_held and call.key_held.by])
        ),
        "stuck or failed runs": lambda case: not case.finished,
        "results that disagree with the log": lambda case: (
            case.finished and _disagrees(case, bool(paid[case.order]))
        ),
    }
    kinds = Counter(request.kind for case in cases for call in _calls(case) for request in call.requests)
    undisturbed = [id for case in cases if case.road == "direct" and not case.reset for id in case.results]
    histories = [await client.temporal.get_workflow_handle(id).fetch_history() for id in undisturbed]
    recoveries = [recovery(history.events, saboteur) for history in histories]
    return Report(
        faults={name: [case.order for case in cases if check(case)] for name, check in checks.items()},
        payments=len(fleet.payments()),
        doubts=kinds["in_doubt"],
        late_results=sum(bool(f.attempt) for case in cases for call in _calls(case) for f in call.findings),
        recoveries=list(filter(None, recoveries)),
    )


async def _archive(client):
    async def written():
        unwritten = f"WorkflowType = '{names.ARCHIVE_WORKFLOW}' AND ExecutionStatus = 'Running'"
        return not (await client.temporal.count_workflows(unwritten)).count

    await eventually(written, 120)
    return [record async for record in client.audit()]


def _is_broken(fleet, case, paid):
    counts = (bookings(fleet, case.order, step) for step in STEPS)
    return any(booked - unbooked != paid for booked, unbooked in counts)


def _mark(call):
    return call.id, call.started_at, call.outcome


def _approved(case, payment):
    voters = {by for at, by, cents in case.votes if cents == payment["cents"] and at <= payment["at"]}
    return len(voters) >= (2 if payment["cents"] > 25_000 else 1)


def _calls(case):
    return [call for result in case.results.values() for call in result.calls]


def _disagrees(case, paid):
    """Of several tickets for an order, the others may rightly be told that theirs was not run."""
    succeeded = [not call.is_error or _owns_up(case, call) for call in _calls(case) if not call.saga]
    return any(succeeded) != paid or (len(case.tickets) == 1 and paid and not all(succeeded))


def _owns_up(case, call):
    """A reset can undo an edit. The call then has its first values again, and is told of the payment."""
    return bool(case.reset) and "with other arguments" in call.result and "That call gave:" in call.result


def _judged(case):
    """A decision that came after a late result had withdrawn its request is refused, and not lost."""
    verdicts = [verdict for call in _calls(case) for verdict in call.decisions]
    heard = [v for v in verdicts if v.status != "refused" or "withdrawn" in v.message]
    return {(verdict.decision.request_id, verdict.decision.by) for verdict in heard}


def recovery(events, saboteur):
    """A kill hit the run if a task that the worker had taken timed out after it."""
    fields = [getattr(event, event.WhichOneof("attributes")) for event in events]
    kinds = [event.WhichOneof("attributes").removesuffix("_event_attributes") for event in events]
    timeouts = [
        (int(fields[field.started_event_id - 1].identity.partition("@")[0]), _time(event))
        for kind, field, event in zip(kinds, fields, events, strict=True)
        if kind.endswith("task_timed_out") and field.started_event_id
    ]
    holders = {pid for pid, _ in timeouts}
    kills = [saboteur.killed_at[pid] for pid, at in timeouts if saboteur.killed_at.get(pid, at) < at]
    if not kills:
        return None
    killed, ended = min(kills), _time(events[-1])
    since = [(kind, event) for kind, event in zip(kinds, events, strict=True) if _time(event) > killed]
    waited_for_more = (
        len(holders) > 1
        or any(began < ended and killed < over for began, over in saboteur.disturbances)
        or any(kind in ("activity_task_failed", "workflow_execution_signaled") for kind, _ in since)
        or any(b"Check again" in event.user_metadata.summary.data for _, event in since)  # `settle`
    )
    return ended - killed, not waited_for_more


def _time(event):
    return event.event_time.ToNanoseconds() / 1e9
