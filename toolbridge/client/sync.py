"""The client for code that cannot await. Each call runs the async client's own method, on another thread."""

import asyncio
import copy
import functools
import inspect
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar

import temporalio.client
from temporalio.runtime import Runtime, TelemetryConfig

from toolbridge.records.runs import Result
from toolbridge.settings import Settings

from .chat import Chat, Posted
from .client import Client
from .connecting import connect
from .run import Run

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
_END = object()


def connect_sync(
    address: str | None = None,
    *,
    profile: str | None = None,
    task_queue: str | None = None,
    timeout: float | None = None,
) -> "SyncClient":
    """`connect()`, with nothing to await. Threads can share the client, and it survives a fork.

    A call that takes over `timeout` seconds raises `TimeoutError`. The run that it waited for goes on.
    """
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout must be a number of seconds above zero, not {timeout!r}.")
    connecting = functools.partial(connect, address, profile=profile, task_queue=task_queue)
    connection = _Connection(connecting, timeout)
    return SyncClient(_background.wait(connection.client()), connection)


class _Background:
    """This process's event loop for sync callers. A fork copies no threads, so the child starts its own."""

    def __init__(self) -> None:
        self._forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._starting = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def wait(self, work: Coroutine[Any, Any, T], timeout: float | None = None) -> T:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="toolbridge", daemon=True).start()
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result(timeout)
        finally:
            future.cancel()  # after a timeout, Ctrl-C or a task queue's time limit


_background = _Background()
_inherited: list[object] = []
"""Runtimes of parent processes. To free one would wait for threads that this process does not have."""


class _Connection:
    def __init__(self, connecting: Callable[[], Awaitable[Client]], timeout: float | None) -> None:
        self._connecting, self.timeout = connecting, timeout
        self._clients: dict[int, Client] = {}

    async def client(self) -> Client:
        """This process's own."""
        if os.getpid() not in self._clients:
            self._clients.setdefault(os.getpid(), await self._connect())
        return self._clients[os.getpid()]

    async def _connect(self) -> Client:
        try:
            return await self._connecting()
        except AssertionError as error:
            # Temporal's SDK has no other way to tell that its default runtime is a parent process's.
            if "across forks" not in str(error):
                raise
        _inherited.append(Runtime.default())
        Runtime.set_default(Runtime(telemetry=TelemetryConfig()), error_if_already_set=False)
        return await self._connecting()


_SYNC_CLASSES: "dict[type, type[_Sync]]" = {}


class _Sync:
    """A subclass gets a blocking twin of each public method of the class that it is `of`."""

    def __init__(self, target: Any, connection: _Connection) -> None:
        self._target, self._connection, self._process = target, connection, os.getpid()

    def __init_subclass__(cls, *, of: type) -> None:
        _SYNC_CLASSES[of] = cls
        for name, method in inspect.getmembers(of, inspect.isfunction):
            if not name.startswith("_"):
                setattr(cls, name, cls._twin_of(method))

    if not TYPE_CHECKING:  # or a checker would accept any name

        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return getattr(self._target, name)

    @staticmethod
    def _twin_of(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def blocking(self: _Sync, /, *args: Any, **kwargs: Any) -> Any:
            return _background.wait(self._call(method, args, kwargs), self._connection.timeout)

        return blocking

    async def _call(self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._process != os.getpid():
            temporal = (await self._connection.client()).temporal
            self._target, self._process = _reconnected(self._target, temporal), os.getpid()
        value = method(self._target, *args, **kwargs)
        if inspect.isawaitable(value):
            value = await value
        if isinstance(value, AsyncIterator):
            return self._iterate(value)
        twin = _SYNC_CLASSES.get(type(value))
        return twin(value, self._connection) if twin else value

    def _iterate(self, items: AsyncIterator[Any]) -> Iterator[Any]:
        async def following() -> Any:
            return await anext(items, _END)

        while (item := _background.wait(following(), self._connection.timeout)) is not _END:
            yield item


def _reconnected(value: Any, temporal: temporalio.client.Client) -> Any:
    """A copy of a client or a handle that was made before a fork, on the child's own connection."""
    if isinstance(value, temporalio.client.Client):
        return temporal
    if isinstance(value, temporalio.client.WorkflowHandle):
        return temporal.get_workflow_handle(value.id, result_type=Result)
    if type(value) in _SYNC_CLASSES:
        value = copy.copy(value)
        vars(value).update({name: _reconnected(part, temporal) for name, part in vars(value).items()})
    return value


# The rest is for type checkers, which take each method's parameters and result from the async one.
if TYPE_CHECKING:

    class _Method(Protocol[P, T_co]):
        def __get__(self, instance: object, owner: type | None = None) -> Callable[P, T_co]: ...

    # Not one overloaded function, since mypy gives that up when a parameter's type contains `Any`.
    def _awaited(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> _Method[P, T]: ...
    def _iterated(method: Callable[Concatenate[Any, P], AsyncIterator[T]]) -> _Method[P, Iterator[T]]: ...
    def _plain(method: Callable[Concatenate[Any, P], T]) -> _Method[P, T]: ...
    def _giving(method: Callable[Concatenate[Any, P], object], handle: type[T]) -> _Method[P, T]: ...


class SyncPosted(_Sync, of=Posted):
    if TYPE_CHECKING:
        id: str
        result = _awaited(Posted.result)
        events = _iterated(Posted.events)


class SyncRun(_Sync, of=Run):
    if TYPE_CHECKING:
        id: str
        result = _awaited(Run.result)
        status = _awaited(Run.status)
        events = _iterated(Run.events)
        latest_page_start = _awaited(Run.latest_page_start)
        cancel = _awaited(Run.cancel)
        preview = _awaited(Run.preview)
        approve = _awaited(Run.approve)
        deny = _awaited(Run.deny)
        resolve = _awaited(Run.resolve)
        complete = _awaited(Run.complete)
        follow_up = _awaited(Run.follow_up)

        def undo(
            self, call_id: str, *, by: str, reason: str, groups: Sequence[str] | None = None
        ) -> "SyncRun": ...


class SyncChat(SyncRun, of=Chat):
    if TYPE_CHECKING:
        post = _giving(Chat.post, SyncPosted)
        send = _awaited(Chat.send)
        submit = _awaited(Chat.submit)
        history = _awaited(Chat.history)
        close = _awaited(Chat.close)
        take_over = _awaited(Chat.take_over)
        say = _awaited(Chat.say)
        release = _awaited(Chat.release)


class SyncClient(_Sync, of=Client):
    """Made by `connect_sync()`."""

    if TYPE_CHECKING:
        settings: Settings
        start = _giving(Client.start, SyncRun)
        run = _giving(Client.run, SyncRun)
        chat = _giving(Client.chat, SyncChat)
        pending = _awaited(Client.pending)
        handoffs = _awaited(Client.handoffs)
        runs = _awaited(Client.runs)
        costs = _awaited(Client.costs)
        audit = _iterated(Client.audit)
        keys = _awaited(Client.keys)
        key = _awaited(Client.key)
        forget = _awaited(Client.forget)
        erase = _awaited(Client.erase)
        pause = _awaited(Client.pause)
        resume = _awaited(Client.resume)
        pauses = _awaited(Client.pauses)
        limits = _awaited(Client.limits)
        link = _plain(Client.link)

        def tenant(self, name: str) -> "SyncClient": ...
