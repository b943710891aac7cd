"""A model on a server: one request, and what its failure means."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import lru_cache, partial

from .adapter import Adapter
from .base import Completion, ModelError, Prompt
from .endpoint import Endpoint
from .failures import VendorError, fit_for_history
from .history import arrange
from .reply import Reply
from .transport.http import NETWORK_ERRORS, network_failure

# What reading a reply of the wrong shape raises.
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_BRIEFS_KEPT = 128


class RemoteProvider:
    def __init__(self, endpoint: Endpoint, wire_format: type[Adapter]) -> None:
        self.account = endpoint.account
        self._endpoint = endpoint
        self._transport = wire_format.connect(endpoint)
        self._adapter_for = lru_cache(_BRIEFS_KEPT)(partial(wire_format, endpoint))

    async def complete(self, prompt: Prompt, on_text: Callable[[str], None]) -> Completion:
        endpoint, adapter = self._endpoint, self._adapter_for(prompt.brief)
        reply = Reply(on_text, adapter.binding)
        history = arrange(
            prompt.messages,
            prompt.files,
            has_tools=bool(prompt.brief.tools),
            results_hold_files=adapter.results_hold_files,
        )
        try:
            async with _in_time(endpoint, reply):
                await adapter.exchange(self._transport, history, prompt.tool_choice, reply)
            return adapter.completion(reply)
        except ModelError as error:
            failure = error
        except VendorError as error:
            failure = error.classified()
        except NETWORK_ERRORS as error:
            failure = network_failure(error, endpoint)
        except _UNREADABLE as error:
            failure = reply.unreadable(f"{type(error).__name__}: {error}")
        # Raised out here so that it has no context: the SDK's exception may quote the key.
        secrets = [endpoint.key, *endpoint.headers.values(), *reply.credentials]
        raise ModelError(
            fit_for_history(str(failure), secrets),
            failure.kind,
            retry_after=failure.retry_after,
            throttled=failure.throttled,
            persistent=failure.persistent,
            rejected=failure.rejected,
            vague=failure.vague,
            billed=failure.billed,
            usage=reply.usage,
        )

    async def close(self) -> None:
        await self._transport.close()


@asynccontextmanager
async def _in_time(endpoint: Endpoint, reply: Reply) -> AsyncIterator[None]:
    """Give up on a request that takes too long, or whose server falls silent."""
    loop = asyncio.get_running_loop()
    problem = f"no complete reply in {endpoint.seconds:g} s"
    check: asyncio.TimerHandle

    def check_silence() -> None:
        nonlocal problem, check
        if (left := reply.heard_at + endpoint.silent_seconds - time.monotonic()) > 0:
            check = loop.call_later(left, check_silence)
        elif not limit.expired():
            problem = f"the server sent nothing for {endpoint.silent_seconds:g} s"
            limit.reschedule(0)

    check = loop.call_later(endpoint.silent_seconds, check_silence)
    try:
        async with asyncio.timeout(endpoint.seconds) as limit:
            yield
    except TimeoutError:
        if not limit.expired():
            raise
        raise ModelError(problem, "transient", billed=True) from None
    finally:
        check.cancel()
