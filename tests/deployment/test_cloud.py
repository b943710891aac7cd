"""Temporal's settings for an API key and for mTLS, against a TLS proxy in front of a real server."""

import asyncio
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import hpack
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.agents import scripted
from toolbridge import Client, connect
from toolbridge.errors import Unreachable
from toolbridge.telemetry.metrics import with_prometheus
from toolbridge.temporal.devserver import free_port
from toolbridge.worker import serve

PREFACE_BYTES, FRAME_HEAD_BYTES, HEADERS_FRAME = 24, 9, 1  # of HTTP/2


def make_certificate(name):
    """Signed by itself. It writes NAME.pem and NAME.key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    made = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(f"{name}.test")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    Path(f"{name}.pem").write_bytes(made.public_bytes(pem))
    Path(f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


class Proxy:
    def __init__(self, port):
        self.port, self.requests, self.writers = port, [], []
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain("server.pem", "server.key")
        self.tls.set_alpn_protocols(["h2"])

    async def relay(self, reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers += [writer, to_server]
        await asyncio.gather(self._up(reader, to_server), self._down(from_server, writer))

    async def _up(self, reader, writer):
        decoder = hpack.Decoder()
        with suppress(asyncio.IncompleteReadError, OSError):
            writer.write(await reader.readexactly(PREFACE_BYTES))
            while head := await reader.readexactly(FRAME_HEAD_BYTES):
                body = await reader.readexactly(int.from_bytes(head[:3]))
                if head[3] == HEADERS_FRAME:
                    self.requests.append(dict(decoder.decode(body)))
                writer.write(head + body)

    async def _down(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)


@pytest.fixture
async def proxy(server, env):
    make_certificate("server")
    made = Proxy(server.port)
    listening = await asyncio.start_server(made.relay, "127.0.0.1", 0, ssl=made.tls)
    env.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{listening.sockets[0].getsockname()[1]}")
    env.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", "server.pem")
    env.setenv("TEMPORAL_TLS_SERVER_NAME", "server.test")
    yield made
    listening.close()
    for writer in made.writers:
        writer.transport.abort()


async def answer(client):
    """Through the second connection that a worker with metrics makes."""
    temporal = await with_prometheus(client.temporal, f"127.0.0.1:{free_port()}")
    async with serve(Client(temporal, client.settings), [scripted(["Done."])]):
        return (await (await client.start("agent", "Go.")).result()).text


async def test_an_api_key_from_dotenv_goes_with_every_request(proxy):
    Path(".env").write_text("TEMPORAL_API_KEY=cloud-key\n")
    assert await answer(await connect()) == "Done."
    assert any(request[":path"].endswith("PollActivityTaskQueue") for request in proxy.requests)
    assert {request.get("authorization") for request in proxy.requests} == {"Bearer cloud-key"}


async def test_a_client_certificate_from_a_profile_is_presented(proxy, env):
    make_certificate("worker")
    proxy.tls.verify_mode = ssl.CERT_REQUIRED
    proxy.tls.load_verify_locations("worker.pem")
    with pytest.raises(Unreachable):
        await connect()
    assert proxy.requests == []

    profile = '[profile.cloud.tls]\nclient_cert_path = "worker.pem"\nclient_key_path = "worker.key"\n'
    Path("temporal.toml").write_text(profile)
    env.setenv("TEMPORAL_CONFIG_FILE", "temporal.toml")
    env.setenv("TEMPORAL_PROFILE", "cloud")
    assert await answer(await connect()) == "Done."


async def test_a_server_that_is_not_trusted_is_not_sent_the_key(proxy, env):
    env.setenv("TEMPORAL_API_KEY", "cloud-key")
    env.setenv("TEMPORAL_TLS_SERVER_NAME", "another.test")
    with pytest.raises(Unreachable, match=r"(?i)certificate"):
        await connect()
    assert proxy.requests == []
