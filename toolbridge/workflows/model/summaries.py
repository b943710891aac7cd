"""Keeping a conversation within its budget and its model's window, with a summary of what is dropped."""

from datetime import timedelta

from toolbridge.records import limits
from toolbridge.records.turns import SummaryTask
from toolbridge.workflows.run.journal import Journal

from .compaction import Compaction
from .refusals import Search
from .requests import Ask, Requests, Unanswered
from .transcript import Transcript

_OVER_BUDGET = "The conversation outgrew its context budget"
_TOO_LARGE_TO_CARRY = "The conversation was too large to carry"
_FEWEST_SUMMARY_CHARS = 400
_FEWEST_BYTES_AT_ONCE = 1_000
# A user is waiting, so a summary that can be put off gets little time.
_PATIENCE_IF_IT_FITS, _PATIENCE = timedelta(seconds=1), timedelta(minutes=2)


class Summaries:
    """The conversation is halved each time, so that the vendor's cache is lost seldom."""

    def __init__(self, journal: Journal, transcript: Transcript, requests: Requests) -> None:
        self._journal, self._transcript, self._requests = journal, transcript, requests
        self._compaction = Compaction(journal, transcript)
        self._failed_at: tuple[int, int] | None = None
        """The message and the step for which a summary was needed and could not be had."""

    @property
    def _target(self) -> int:
        return min(self._transcript.size, self._journal.exchange.settings.context_budget) // 2

    async def fit(self) -> None:
        """Before each turn. If the summary fails, all stays until the conversation is twice its budget."""
        state, transcript, settings = self._journal.state, self._transcript, self._journal.exchange.settings
        budget, why = settings.context_budget, _OVER_BUDGET
        self._compaction.limit_files(
            (state.most_files or {}).get(settings.models[self._journal.exchange.model])
        )
        if transcript.size > budget:
            self._compaction.cut_results(self._target, why)
        if transcript.size <= max(budget, state.summarise_above or 0):
            if not transcript.too_large_to_carry:
                return
            why = _TOO_LARGE_TO_CARRY
        spare = sum(map(transcript.size_of, self._compaction.oldest(transcript.size)))
        if spare < transcript.size // 10 or await self._summarise(why, _PATIENCE_IF_IT_FITS):
            return
        if transcript.size > 2 * budget:
            self._compaction.lose_oldest(transcript.size - budget, why)
        state.summarise_above = transcript.size + budget // 4
        transcript.too_large_to_carry = False

    async def make_room(self, why: str, search: Search) -> bool:
        """One step, the least costly first. False if there is none left."""
        compaction = self._compaction
        if (
            compaction.cut_results(self._target, why)
            or compaction.drop_old_files(why)
            or await self._summarise(why, _PATIENCE)
        ):
            return True
        # If even the message alone is too much, the fault may be the agent's, and a loss would mend nothing.
        return not await search.message_is_refused() and (
            compaction.lose_oldest(self._transcript.size // 5, why)
            or compaction.cut_results(0, why)
            or compaction.drop_all_files(why)
        )

    async def try_room(self, why: str) -> bool:
        """The steps that lose nothing, for when the size may not be the trouble at all."""
        return self._compaction.cut_results(self._target, why) or await self._summarise(
            why, _PATIENCE_IF_IT_FITS
        )

    async def _summarise(self, why: str, patience: timedelta) -> bool:
        """In one request or, if the model will not take that, in as many smaller ones as it needs."""
        state, transcript, compaction = self._journal.state, self._transcript, self._compaction
        chars = min(max(self._target // 4, _FEWEST_SUMMARY_CHARS), limits.SUMMARY_CHARS)
        wanted = transcript.size - self._target + max(chars - len(state.summary or ""), 0)
        most: int | None = None
        done, now = False, (state.asked_at, state.step)
        while (turns := compaction.oldest(wanted, most=most)) and self._failed_at != now:
            size = sum(map(transcript.size_of, turns))
            task = SummaryTask(
                so_far=state.summary,
                end=turns[-1].stop,
                start=turns[0].start,
                # A model that refused a large request has a small window, which the summary must fit too.
                chars=min(chars, max(most // 2, _FEWEST_SUMMARY_CHARS)) if most else chars,
                most=most if most and size > most else None,
            )
            try:
                summary = await self._requests.ask(Ask(summary=task), patience=patience)
            except Unanswered as failure:
                most = min(size, most or size) // 2
                if failure.refusal and most >= _FEWEST_BYTES_AT_ONCE:
                    continue
                self._journal.add("notice", text=f"The oldest turns could not be summarised. {failure.text}")
                self._failed_at = now if patience == _PATIENCE else None
                break
            if task.most:
                self._journal.warn("The middle of a very long turn was left out of the summary.")
            compaction.summarised(turns, summary, why)
            wanted, done, state.summarise_above = wanted - size, True, None
        return done
