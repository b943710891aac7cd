"""Continue-as-new: starting a fresh history with all of the run's state."""

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from toolbridge.records import names
from toolbridge.workflows.compat import Change
from toolbridge.workflows.markers import marked
from toolbridge.workflows.model.compaction import Compaction
from toolbridge.workflows.model.transcript import Transcript
from toolbridge.workflows.released.compaction import ReleasedCompaction

from .journal import Journal
from .state import State
from .visibility import Visibility, carried_attributes

_CARRIED_BYTES = 1_900_000
_EVENT_BYTES, _PACKED_EVENT_BYTES = 8_000_000, 500_000
_RECENT = 300
_SURELY_FITS = _CARRIED_BYTES // 2  # with any later release's fields, and any zstd
_LONGEST_HISTORY_BYTES, _LONGEST_HISTORY_EVENTS = 25_000_000, 25_000  # half of what Temporal allows


class Continuation:
    """Continues the run when the server suggests it, making its state smaller first if it must."""

    def __init__(self, journal: Journal, transcript: Transcript, visibility: Visibility) -> None:
        self._journal = journal
        self._transcript, self._visibility = transcript, visibility
        self._too_large_at: tuple[int, bool] | None = None
        self._measurements = 0
        self._recorded = False

    def take_if_due(self) -> None:
        info, state = workflow.info(), self._journal.state
        if not info.is_continue_as_new_suggested():
            return
        now = state.step, state.has_calls
        if self._too_large_at == now and (state.has_calls or self._can_wait_for_summary()):
            return
        while not self._fits(packed := _carried(state).pack()):
            if state.has_calls:  # try again when this turn's results are in the transcript
                self._too_large_at = now
                return
            if self._drop_long_texts():
                continue
            if self._can_wait_for_summary():
                self._too_large_at, self._transcript.too_large_to_carry = now, True
                return
            self._shrink()
        memo = {name: RawValue(payload) for name, payload in info.raw_memo.items()}
        workflow.continue_as_new(
            args=[packed, *self._packed_events(room=_CARRIED_BYTES - len(packed))],
            memo={**memo, names.SPEND_MEMO: state.spend, names.QUEUE_MEMO: self._visibility.queue_load()},
            search_attributes=carried_attributes(self._journal),
        )

    def _packed_events(self, room: int) -> list[bytes]:
        """A chat hands on this execution's events if they fit, which spares each reader a replay."""
        if not self._journal.state.idle_timeout or (page := self._journal.page(0, _EVENT_BYTES)).more:
            return []
        return [packed] if len(packed := page.pack()) <= min(room, _PACKED_EVENT_BYTES) else []

    def _fits(self, packed: bytes) -> bool:
        """A new field or a new zstd changes the size, so a close answer is kept in history."""
        self._measurements += 1
        fits = len(packed) <= _CARRIED_BYTES
        to_record = [fits] if len(packed) > _SURELY_FITS else []
        for answer in [True, False] if workflow.unsafe.is_replaying() else to_record:
            if marked(f"state-{'fits' if answer else 'too-large'}-{self._measurements}"):
                self._recorded = True
                return answer
        self._recorded = False
        return fits

    def _drop_long_texts(self) -> bool:
        """The older half of those that the state itself holds, if they are a large part of it."""
        state = self._journal.state
        held = [text for text in state.long_texts or () if text.text]
        if sum(len(text.text or "") for text in held) < _CARRIED_BYTES // 10:
            return False
        dropped = held[: (len(held) + 1) // 2]
        state.long_texts = [text for text in state.long_texts or () if text not in dropped]
        self._journal.warn(f"The rest of {len(dropped)} long results was too large to keep with no store.")
        return True

    def _can_wait_for_summary(self) -> bool:
        """The next turn compacts the conversation, if the history has room until then."""
        info = workflow.info()
        return (
            self._journal.format.has(Change.SUMMARIES)
            and info.get_current_history_size() < _LONGEST_HISTORY_BYTES
            and info.get_current_history_length() < _LONGEST_HISTORY_EVENTS
        )

    def _shrink(self) -> None:
        """Formats 1 and 2 also carried keys' results. Format 2 cut those first, and format 1 last."""
        steps = (self._shorten_claims, self._compact)
        if not any(step() for step in (steps if self._recorded else reversed(steps))):
            raise ApplicationError(
                f"The run's state is over the limit of {_CARRIED_BYTES:,} compressed bytes.",
                type="StateTooLarge",
            )

    def _compact(self) -> bool:
        journal, transcript, why = self._journal, self._transcript, "The conversation was too large to carry"
        if not journal.format.has(Change.SUMMARIES):
            return ReleasedCompaction(journal, transcript).compact(why)
        compaction = Compaction(journal, transcript)
        return compaction.lose_oldest(transcript.size // 5, why) or compaction.cut_results(
            transcript.size // 2, why
        )

    def _shorten_claims(self) -> bool:
        gist = "It succeeded."
        long = [
            claim
            for claim in self._journal.state.released.claims.values()
            if len(claim.result or "") > len(gist)
        ]
        for claim in long:
            claim.result = gist
        return bool(long)


def _carried(state: State) -> State:
    """An execution keeps all of its own verdicts for their senders. The next needs only the latest."""
    recent = ("verdicts", "settled", "resolutions")
    return state.model_copy(
        update={name: dict(list(getattr(state, name).items())[-_RECENT:]) for name in recent}
    )
