"""Keys and headers for a gateway, and the way through a proxy and past a private authority."""

import asyncio
import base64
import logging
import ssl
import traceback
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.vendor import KEY, Failure, Raw, in_order
from tests.support.vendor.conversation import ask
from toolbridge import Model
from toolbridge.providers.base import ModelError
from toolbridge.providers.transport.http import tls_context

TOKEN = "gateway-token-9876"


async def test_a_key_and_headers_are_sent_and_win_over_the_environment(vendor, spec, monkeypatch):
    for name in filter(lambda name: name.endswith("API_KEY"), vendor.env()):
        monkeypatch.setenv(name, "ambient")
    model = Model(spec, base_url=vendor.url(spec), api_key=KEY, headers={"x-team": "refunds"})
    assert (await ask(model)).text == "Hello."
    assert vendor.requests[0].headers["x-team"] == "refunds"
    assert "ambient" not in str(vendor.requests[0].headers)


async def test_a_header_can_stand_for_the_key(vendor, spec):
    model = Model(spec, base_url=vendor.url(spec), headers={"authorization": f"Bearer {KEY}"})
    assert (model.missing_key(), (await ask(model)).text) == (None, "Hello.")


async def test_a_header_can_be_the_one_that_anthropics_sdk_would_leave_out(vendor):
    model = Model("anthropic", base_url=vendor.url("anthropic"), headers={"x-api-key": KEY})
    assert (await ask(model)).text == "Hello."


@pytest.mark.parametrize("answer", [Failure(401, f"{KEY}, {TOKEN}"), Raw(f"<p>{KEY}, {TOKEN}</p>")])
async def test_neither_is_in_an_error_a_log_or_a_repr(vendor, spec, answer, caplog):
    caplog.set_level(logging.DEBUG)
    vendor.respond = in_order(answer)
    model = Model(spec, base_url=vendor.url(spec), api_key=KEY, headers={"X-Gateway": f"Bearer {TOKEN}"})
    with pytest.raises(ModelError, match=r"\[key\], \[key\]") as caught:
        await ask(model)
    said = "".join([*traceback.format_exception(caught.value), caplog.text, repr(model)])
    assert (KEY in said, TOKEN in said) == (False, False)


async def test_headers_do_not_follow_a_redirect(vendor, spec):
    vendor.respond = in_order(Raw("", 307, headers={"location": f"{vendor.url(spec)}/elsewhere"}))
    with pytest.raises(ModelError, match="HTTP 307"):
        await ask(vendor.model(spec, headers={"X-Gateway": TOKEN}))
    assert (len(vendor.requests), vendor.rejections) == (1, [])


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """A server's TLS settings, with a certificate that only `SSL_CERT_FILE` vouches for."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=loopback")
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    for variable in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(variable, raising=False)
        monkeypatch.delenv(variable.upper(), raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    tls_context.cache_clear()
    yield context
    tls_context.cache_clear()


@asynccontextmanager
async def relay(port, tls=None, heads=None):
    """Passes connections on to a loopback port. With `heads` it is a proxy, and notes what it was asked."""

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        if heads is not None:
            heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
            if head.startswith("CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far_writer.write(head.replace(f"http://127.0.0.1:{port}", "", 1).encode())
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()


async def test_a_private_authority_is_trusted_only_when_it_is_named(vendor, spec, authority, monkeypatch):
    async with relay(vendor.port, authority) as port:
        model = vendor.model(spec, base_url=f"https://127.0.0.1:{port}/{spec}")
        assert (await ask(model)).text == "Hello."
        monkeypatch.delenv("SSL_CERT_FILE")
        tls_context.cache_clear()
        with pytest.raises(ModelError, match=r"cannot connect.*CERTIFICATE_VERIFY_FAILED"):
            await ask(model)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_requests_go_through_the_proxy_unless_excepted(vendor, spec, authority, scheme, monkeypatch):
    heads = []
    async with (
        relay(vendor.port, authority if scheme == "https" else None) as port,
        relay(port, heads=heads) as proxy,
    ):
        monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://me:word@127.0.0.1:{proxy}")
        model = replace(vendor.model(spec), base_url=f"{scheme}://127.0.0.1:{port}/{spec}")
        assert (await ask(model)).text == "Hello."
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert (await ask(model)).text == "Hello."
    (head,) = heads
    assert head.startswith("CONNECT" if scheme == "https" else "POST http://")
    assert f"Basic {base64.b64encode(b'me:word').decode()}" in head
