"""Continue-as-new: starting a fresh history with all of the run's state."""

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from toolbridge.records import names

from .journal import Journal
from .model.transcript import Transcript

_CARRIED_BYTES = 1_900_000


class Continuation:
    def __init__(self, journal: Journal, transcript: Transcript) -> None:
        self._journal = journal
        self._transcript = transcript
        self._too_large_at_step: int | None = None

    def take_if_due(self) -> None:
        info, state = workflow.info(), self._journal.state
        if not info.is_continue_as_new_suggested() or (state.calls and self._too_large_at_step == state.step):
            return
        # The run ID only goes into the input, which replay does not compare; nothing may branch on it.
        state.reset = info.run_id if info.run_id != info.original_execution_run_id else state.reset
        while len(packed := state.pack()) > _CARRIED_BYTES:
            if state.calls:  # try again when this turn's results are in the transcript
                self._too_large_at_step = state.step
                return
            if not (
                self._transcript.compact("The conversation was too large to carry") or self._shorten_claims()
            ):
                raise ApplicationError(
                    f"The run's state is over the limit of {_CARRIED_BYTES:,} compressed bytes.",
                    type="StateTooLarge",
                )
        memo = {name: RawValue(payload) for name, payload in info.raw_memo.items()}
        workflow.continue_as_new(
            packed,
            memo={**memo, names.SPEND_MEMO: state.spend},
            search_attributes=info.typed_search_attributes,
        )

    def _shorten_claims(self) -> bool:
        """A key is never forgotten, but what its call returned can be."""
        gist = "It succeeded."
        long = [claim for claim in self._journal.state.claims.values() if len(claim.result or "") > len(gist)]
        for claim in long:
            claim.result = gist
        return bool(long)
