"""The record of each completion, whether or not it changed anything."""

from toolbridge.records.callbacks import Completion
from toolbridge.records.calls import Finding
from toolbridge.records.decisions import Verdict
from toolbridge.workflows.journal import Journal, remember

from .approval import Status


def sender(completion: Completion) -> str:
    return completion.by or "A callback"


def record_completion(journal: Journal, completion: Completion | None, status: Status, why: str) -> Verdict:
    """Without its text, which no guard has seen."""
    verdict = Verdict(status=status, message=why, at=journal.now())
    if completion and completion.id:
        remember(journal.state.verdicts, completion.id, verdict, most=100)
    journal.add("completion", call_id=completion and completion.call_id, verdict=verdict)
    return verdict


def refuse_as_not_open(journal: Journal, completion: Completion) -> Verdict:
    """It is held against what people said of the call, as a late report is."""
    happened, why = completion.error is None, "Too late, or too early: no such call is open."
    said = "gave a result" if happened else "said that nothing happened"
    verdict = record_completion(journal, completion, "refused", f"{why} {sender(completion)} {said}.")
    for place, ruling in (journal.state.rulings or {}).items():
        call_id, _, attempt = place.partition("/")
        if call_id == completion.call_id and ruling.waited and ruling.happened != happened:
            finding = Finding(
                status="happened" if happened else "not_happened",
                text=f"{sender(completion)} {said}.",
                attempt=int(attempt),
                contradicts=ruling.words,
            )
            journal.add("finding", call_id=call_id, finding=finding)
    return verdict
