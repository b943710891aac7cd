"""Waiting on conditions."""

import asyncio
import inspect


async def eventually(check, seconds=60):
    """The first truthy value of `check()`, which may be async."""
    async with asyncio.timeout(seconds):
        while True:
            value = check()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.03)


async def next_event(run, kind, where=lambda event: True):
    passed = []
    async with asyncio.timeout(90):
        async for event in run.events():
            if event.kind == kind and where(event):
                return event
            passed.append(event.to_json().decode())
    described = await run.handle.describe()
    raise AssertionError(
        f"The run ended with no {kind} event. It is now {described.status!r}, after:\n" + "\n".join(passed)
    )


async def request_of(run, kind="approval", but=()):
    """The run's first request of this kind, other than those in `but`."""
    seen = [request.id for request in but]
    event = await next_event(run, "request", lambda e: e.request.kind == kind and e.request.id not in seen)
    return event.request


async def story(run):
    return [event async for event in run.events(follow=False) if event.seq is not None]
