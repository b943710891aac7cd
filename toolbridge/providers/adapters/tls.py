"""One TLS context for all clients, since loading the trusted certificates takes tens of milliseconds."""

import ssl
from functools import cache

import httpx2


@cache
def tls_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
