"""The HTTP client under the vendors' SDKs, and what its errors prove."""

import ssl
from functools import cache
from types import ModuleType
from urllib.request import getproxies

import aiohttp
import httpx2

from ..base import ModelError
from ..endpoint import Endpoint

NETWORK_ERRORS = (httpx2.RequestError, aiohttp.ClientError, OSError)
_NEVER_CONNECTED = (
    *(httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError),
    *(aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError),
)
# The worker decides how many turns run at once. A smaller pool would make them time out in its queue.
_LIMITS = httpx2.Limits(max_connections=10_000, max_keepalive_connections=100)


@cache
def tls_context() -> ssl.SSLContext:
    """Shared, since loading the trusted certificates takes tens of milliseconds."""
    return httpx2.create_ssl_context()


def http_client(sdk: ModuleType) -> httpx2.AsyncClient:
    """The SDK's aiohttp transport, on which a streamed chunk costs far less CPU. It cannot speak SOCKS."""
    socks = any(proxy.startswith("socks") for proxy in getproxies().values())
    kind = sdk.DefaultAsyncHttpxClient if socks else sdk.DefaultAioHttpClient
    client: httpx2.AsyncClient = kind(verify=tls_context(), limits=_LIMITS)
    return client


def timeouts(endpoint: Endpoint) -> httpx2.Timeout:
    """Only for connecting. A timeout on reading sets new timers for every chunk."""
    return httpx2.Timeout(None, connect=min(10, endpoint.silent_seconds))


def network_failure(error: BaseException, endpoint: Endpoint) -> ModelError:
    """A request that reached the server may have been billed."""
    if isinstance(error.__cause__, aiohttp.ClientError):
        error = error.__cause__  # the SDKs report a dropped connection as one that was never made
    what = f"{type(error).__name__}: {error}"  # not its `repr`, which can hold the request's headers
    if isinstance(error, _NEVER_CONNECTED):
        return ModelError(f"cannot connect to {endpoint.url} ({what})", "transient")
    return ModelError(f"the connection broke ({what})", "transient", billed=True)
