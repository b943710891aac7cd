"""Printing a run's events in a terminal as they happen."""

import shlex
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from rich.console import Group
from rich.live import Live

from toolbridge.client.run import Run
from toolbridge.errors import Unreachable
from toolbridge.records.decisions import Request
from toolbridge.records.events import Event
from toolbridge.testing.racing import first_of

from .lines import agent_line, lines, print_line, rows
from .terminal import console, say

OnRequest = Callable[[Run, Request], Awaitable[None]]


class Narrator:
    """It can be interrupted, and goes on where it was. `on_request` is cancelled when its request ends."""

    def __init__(self, run: Run, on_request: OnRequest, *, stderr: bool = False) -> None:
        self._run, self._on_request, self._stderr = run, on_request, stderr
        self._position = 0
        self.typed: str | None = None
        """A message that is on the screen already."""
        self.busy = False
        """The latest message has no answer yet."""

    async def follow(self) -> None:
        """Until the run ends."""
        await self._tell(follow=True)

    async def skip_to_latest_page(self) -> None:
        """For a run that is joined late, so that a long one is not told from its start."""
        start = await self._run.latest_page_start()
        if start:
            say((f"Earlier: toolbridge show {shlex.quote(self._run.id)} --all", "dim"), stderr=True)
            self._position, self.busy = start, True

    async def until_answered(self) -> None:
        await self.catch_up()
        if self.busy:
            await self._tell(follow=True, until="answer")

    async def catch_up(self) -> None:
        await self._tell(follow=False)

    async def _tell(self, *, follow: bool, until: str | None = None) -> None:
        screen = console(stderr=self._stderr)
        with ExitStack() as writing:
            live: Live | None = None
            async for event in self._run.events(self._position, follow=follow):
                if event.kind != "text":
                    writing.close()  # what was written so far gives way to the whole turn, or to its retry
                    live = None
                    await self._print(event)
                    if event.kind == until:
                        return
                elif screen.is_terminal:
                    live = live or writing.enter_context(
                        Live(console=screen, auto_refresh=False, transient=True)
                    )
                    latest = rows(agent_line(event.text), screen)[-max(screen.height - 2, 1) :]
                    live.update(Group(*latest), refresh=True)

    async def _print(self, event: Event) -> None:
        if event.kind == "stalled" and not event.busy and self._position == 0:
            again = f"toolbridge show --follow {shlex.quote(self._run.id)}"
            raise Unreachable(f"{event.text} The run is kept and will start then: {again}")
        if event.seq is not None:
            self._position = event.seq + 1
        if event.kind in ("message", "answer", "ended"):
            self.busy = event.kind == "message"
        if event.kind == "message" and event.text == self.typed:
            self.typed = None
        elif event.kind != "ended":  # the command says that, as its error
            for line in lines(event, width=160):
                print_line(line, stderr=self._stderr)
        if event.kind == "request" and (request := event.request) and await self._is_open(request):
            await first_of(self._on_request(self._run, request), self._until_settled(request))

    async def _is_open(self, request: Request) -> bool:
        return any(waiting.id == request.id for waiting in (await self._run.status()).requests)

    async def _until_settled(self, request: Request) -> None:
        async for event in self._run.events(self._position):
            if event.kind == "settled" and event.request and event.request.id == request.id:
                return
