"""Counting what went wrong, from the payment service's log and Temporal's histories."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass


@dataclass
class Report:
    faults: dict
    """For each kind of fault, the orders that had it."""
    payments: int
    doubts: int
    recoveries: list
    """(seconds from a SIGKILL to the end of a run that it hit, whether the run waited for nothing else)"""

    def show(self, injected):
        print("  injected:", ", ".join(f"{count} {name}" for name, count in sorted(injected.items())))
        print(f"  {self.payments} payments; {self.doubts} calls went to a person as in doubt")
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
    checks = {
        "duplicate effects": lambda case: len(paid[case.order]) > 1,
        "unapproved effects": lambda case: not all(_approved(case, payment) for payment in paid[case.order]),
        "lost decisions": lambda case: case.result and not set(case.acknowledged) <= _accepted(case),
        "stuck or failed runs": lambda case: case.result is None,
        "results that disagree with the log": lambda case: (
            case.result and any(call.is_error == bool(paid[case.order]) for call in case.result.calls)
        ),
    }
    finished = [case for case in cases if case.result]
    kinds = Counter(r.kind for case in finished for call in case.result.calls for r in call.requests)
    recoveries = [await _recovery(client, case, saboteur) for case in finished]
    return Report(
        faults={name: [case.order for case in cases if check(case)] for name, check in checks.items()},
        payments=len(fleet.payments()),
        doubts=kinds["in_doubt"],
        recoveries=list(filter(None, recoveries)),
    )


def _approved(case, payment):
    voters = {by for at, by, cents in case.votes if cents == payment["cents"] and at <= payment["at"]}
    return len(voters) >= (2 if payment["cents"] > 25_000 else 1)


def _accepted(case):
    verdicts = [verdict for call in case.result.calls for verdict in call.decisions]
    return {(v.decision.request_id, v.decision.by) for v in verdicts if v.status != "refused"}


async def _recovery(client, case, saboteur):
    """A kill hit the run if a task that the worker had taken timed out."""
    events = (await client.temporal.get_workflow_handle(case.order).fetch_history()).events
    fields = [getattr(event, event.WhichOneof("attributes")) for event in events]
    kinds = [event.WhichOneof("attributes").removesuffix("_event_attributes") for event in events]
    holders = {
        int(fields[field.started_event_id - 1].identity.partition("@")[0])
        for kind, field in zip(kinds, fields, strict=True)
        if kind.endswith("task_timed_out") and field.started_event_id
    }
    kills = [saboteur.killed_at[pid] for pid in holders if pid in saboteur.killed_at]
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
