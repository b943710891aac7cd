"""Each cloud through its real SDK client, on loopback and with dummy credentials."""

import base64
import json
import logging
import struct
import zlib
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from decimal import Decimal

import anthropic
import openai
import pytest
from google import genai
from google.oauth2.credentials import Credentials

from tests.support.vendor import Call, Failure, Raw, Reply, in_order, messages
from tests.support.vendor.conversation import QUESTION, answered, ask, converse
from tests.support.vendor.rules import ENDING, dump
from tests.support.vendor.written import recorded
from toolbridge import Model
from toolbridge.pricing.cost import Prices
from toolbridge.providers.base import ModelError
from toolbridge.records.usage import Usage
from toolbridge.telemetry.conventions import of_model

KEY = "eyJhbGciOi.dummy.token"
VERSION = "2024-12-01-preview"
VERTEX = "/projects/p/locations/global/publishers"


def azure(vendor, wire="chat", **credentials):
    options = {"azure_endpoint": vendor.url(wire), "api_version": VERSION, "max_retries": 3}
    return openai.AsyncAzureOpenAI(**options, **(credentials or {"api_key": KEY}))


def bedrock(vendor):
    keys = {"aws_access_key": "dummy", "aws_secret_key": "dummy", "aws_session_token": KEY}
    return anthropic.AsyncAnthropicBedrock(base_url=vendor.url("anthropic"), aws_region="us-east-1", **keys)


def claude_on_vertex(vendor):
    url = vendor.url("anthropic")
    return anthropic.AsyncAnthropicVertex(base_url=url, region="global", project_id="p", access_token=KEY)


def gemini_on_vertex(vendor):
    options = {"base_url": vendor.url("google"), "retry_options": {"attempts": 3}}
    return genai.Client(
        vertexai=True, project="p", location="global", credentials=Credentials(KEY), http_options=options
    )


# The spec, the client, the platform, and the paths of a streamed and of a whole request.
CLOUDS = {
    "azure-chat": (
        "chat:m",
        azure,
        "azure",
        [f"/openai/deployments/m/chat/completions?api-version={VERSION}"] * 2,
    ),
    "azure-entra": (
        "openai:m",
        lambda vendor: azure(vendor, "openai", azure_ad_token_provider=lambda: KEY),
        "azure",
        [f"/openai/responses?api-version={VERSION}"] * 2,
    ),
    "bedrock": (
        "anthropic:m",
        bedrock,
        "bedrock",
        ["/model/m/invoke-with-response-stream", "/model/m/invoke"],
    ),
    "claude-on-vertex": (
        "anthropic:m",
        claude_on_vertex,
        "vertex",
        [f"{VERTEX}/anthropic/models/m:{method}" for method in ("streamRawPredict", "rawPredict")],
    ),
    "gemini-on-vertex": (
        "google:m",
        gemini_on_vertex,
        "vertex",
        [
            f"/v1beta1{VERTEX}/google/models/m:{m}"
            for m in ("streamGenerateContent?alt=sse", "generateContent")
        ],
    ),
}


def aws_frame(payload, **headers):
    """One message of AWS's event stream."""
    named = ((f":{name}".replace("_", "-").encode(), value.encode()) for name, value in headers.items())
    head = b"".join(bytes([len(n)]) + n + b"\x07" + struct.pack(">H", len(v)) + v for n, v in named)
    prelude = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + payload
    return message + struct.pack(">I", zlib.crc32(message))


def aws_stream(request, reply, ending=b""):
    frames = b"".join(
        aws_frame(
            dump({"bytes": base64.b64encode(dump(event)).decode()}), message_type="event", event_type="chunk"
        )
        for event in messages.events(request, reply)
        if event is not ENDING and not (ending and event["type"] == "message_stop")
    )
    return Raw(frames + ending, content_type="application/vnd.amazon.eventstream")


@pytest.fixture(autouse=True)
def _any_path(vendor):
    vendor.checked = False


@pytest.fixture
async def own(vendor):
    """`own(azure)` makes an application's client, and closes it when the test ends.

    One left to the garbage collector closes late, and can stall a connection that reuses its descriptor.
    """
    async with AsyncExitStack() as clients:

        def make(make_client, **options):
            client = make_client(vendor, **options)
            clients.push_async_callback(
                client.aio.aclose if isinstance(client, genai.Client) else client.close
            )
            return client

        yield make


@pytest.fixture(params=CLOUDS)
def cloud(request):
    return CLOUDS[request.param]


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
async def test_a_call_and_its_answer(vendor, own, cloud, stream):
    spec, make_client, platform, paths = cloud

    def respond(request):
        request.stream = stream
        first = len(vendor.requests) == 1
        reply = Reply(calls=[Call("lookup_order", {"order_id": "A"}, "c1")]) if first else Reply("Delivered.")
        return aws_stream(request, reply) if stream and platform == "bedrock" else reply

    vendor.respond = respond
    model = Model(spec, client=own(make_client), stream=stream, headers={"X-Team": "refunds"})
    transcript = await converse(model)
    answer = await ask(model, transcript)  # a second provider: the first must not have closed the client

    assert (model.platform, model.missing_key(), KEY in repr(model)) == (platform, None, False)
    assert json.loads(transcript[1].calls[0].arguments) == {"order_id": "A"}
    assert (answer.text, answer.usage) == ("Delivered.", Usage(input_tokens=100, output_tokens=10))
    request = vendor.requests[1]
    assert (request.path, request.headers["x-team"]) == (paths[not stream], "refunds")
    assert KEY in str(request.headers)
    assert b"delivered" in request.raw
    if model.vendor == "anthropic":
        assert request.body.keys() & {"anthropic_version", "model", "cache_control"} == {"anthropic_version"}
        assert request.body["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}
        assert request.body["messages"][1]["content"][0]["type"] == "thinking"


async def test_headers_stay_out_of_the_clients_debug_log(vendor, own, cloud, caplog):
    spec, make_client, *_ = cloud
    caplog.set_level(logging.DEBUG)
    await ask(Model(spec, client=own(make_client), stream=False, headers={"X-Gateway": "gate-9876"}))
    assert vendor.requests[0].headers["x-gateway"] == "gate-9876"
    shown = {record.name for record in caplog.records if "gate-9876" in record.getMessage()}
    assert shown <= {"botocore.auth"}  # it logs all that it signs, as docs/gateways.md says


@pytest.mark.parametrize("name", ["azure-chat", "bedrock", "claude-on-vertex"])
async def test_headers_leave_the_client_its_own_connections(vendor, own, name):
    spec, make_client, *_ = CLOUDS[name]
    model = Model(spec, client=own(make_client), stream=False, headers={"X-Team": "refunds"})
    await ask(model)
    await ask(model)
    assert vendor.requests[0].connection == vendor.requests[1].connection


async def test_headers_leave_bedrock_its_profile_and_its_transport(vendor, tmp_path, monkeypatch):
    profiles = [
        f"[{name}]\naws_access_key_id={name}\naws_secret_access_key=dummy" for name in ("default", "desk")
    ]
    (tmp_path / "credentials").write_text("\n".join(profiles))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    client = anthropic.AsyncAnthropicBedrock(
        base_url=vendor.url("anthropic"),
        aws_region="us-east-1",
        aws_profile="desk",
        http_client=anthropic.DefaultAsyncHttpxClient(headers={"X-Transport": "own"}),
    )
    async with client:
        await ask(Model("anthropic:m", client=client, stream=False, headers={"X-Team": "refunds"}))
    sent = vendor.requests[0].headers
    assert "Credential=desk/" in sent["authorization"]
    assert (sent["x-transport"], sent["x-team"]) == ("own", "refunds")


@pytest.mark.parametrize(("status", "kind"), [(429, "transient"), (500, "transient"), (403, "final")])
async def test_the_clients_retries_are_off_and_its_token_is_not_quoted(vendor, own, cloud, status, kind):
    spec, make_client, *_ = cloud
    vendor.respond = in_order(Failure(status, f"No luck with {KEY}."))
    with pytest.raises(ModelError, match=r"No luck with \[key\]") as caught:
        await ask(Model(spec, client=own(make_client)))
    assert (caught.value.kind, len(vendor.requests)) == (kind, 1)


@pytest.mark.parametrize(
    ("name", "message", "kind"),
    [
        ("throttlingException", "Too many tokens.", "transient"),
        ("validationException", "Input is too long.", "overflow"),
    ],
)
async def test_an_error_inside_bedrocks_stream(vendor, own, name, message, kind):
    ending = aws_frame(dump({"message": message}), message_type="exception", exception_type=name)
    vendor.respond = lambda request: aws_stream(request, Reply("Hel"), ending)
    with pytest.raises(ModelError, match=message) as caught:
        await ask(Model("anthropic:m", client=own(bedrock)))
    assert caught.value.kind == kind


async def test_credentials_that_cannot_be_had_are_no_outage(own):
    def sign_in():
        raise RuntimeError("Run az login.")

    with pytest.raises(ModelError, match="Run az login") as caught:
        await ask(Model("chat:m", client=own(azure, azure_ad_token_provider=sign_in)))
    assert (caught.value.persistent, caught.value.billed) == (True, False)


@pytest.mark.parametrize(
    ("case", "name", "tokens"),
    [
        ("compat_azure_chat", "azure-chat", [(14, 0, 0, 9)]),
        ("cloud_bedrock_claude_cache", "bedrock", [(3, 9511, 1956, 44)]),
        ("cloud_bedrock_claude_system", "bedrock", [(68, 0, 0, 508)]),
        ("cloud_vertex_gemini_stream", "gemini-on-vertex", [(5, 0, 0, 101)]),
        (
            "cloud_vertex_gemini_tool_pdf",
            "gemini-on-vertex",
            [(22, 0, 0, 250), (102, 0, 0, 374), (640, 0, 0, 112)],
        ),
    ],
)
async def test_recorded_replies(vendor, own, corpus, case, name, tokens):
    spec, make_client, *_ = CLOUDS[name]
    exchanges = json.loads((corpus / "servers" / f"{case}.json").read_bytes())["exchanges"]
    for exchange, expected in zip(exchanges, tokens, strict=True):
        vendor.respond = in_order(recorded(exchange))
        turn = await ask(Model(spec, client=own(make_client), stream="sse" in exchange))
        assert (turn.stop, tuple(turn.usage.model_dump().values())) == ("done", expected)
        assert bool(turn.text) == (exchange is exchanges[-1]) != bool(turn.calls)


async def test_a_signature_survives_geminis_typed_stream(vendor, own):
    signature = b"\xfb\xff\xfe signed"
    part = {"functionCall": {"name": "lookup_order", "args": {"order_id": None}}}
    part["thoughtSignature"] = base64.b64encode(signature).decode()
    chunk = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    vendor.respond = in_order(Raw(f"data: {json.dumps(chunk)}\n\n", content_type="text/event-stream"))
    model = Model("google:m", client=own(gemini_on_vertex).aio)
    await ask(model, answered([QUESTION], await ask(model)))
    (sent,) = vendor.requests[1].body["contents"][1]["parts"]
    assert sent["functionCall"] == part["functionCall"]
    assert base64.urlsafe_b64decode(sent["thoughtSignature"]) == signature


async def test_a_trace_names_the_cloud_as_the_provider(own, cloud):
    spec, make_client, platform, _ = cloud
    names = {"azure": "azure.ai.openai", "bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai"}
    assert of_model(Model(spec, client=own(make_client)))["gen_ai.provider.name"] == names[platform]


def test_a_cloud_is_priced_only_by_a_row_that_names_it(tmp_path):
    rows = {"gpt-4o": {"input": 1, "output": 1}, "bedrock:claude-haiku-4-5": {"input": 3, "output": 3}}
    (tmp_path / "prices.json").write_text(json.dumps(rows))
    prices = Prices.load(tmp_path / "prices.json")
    usage, now = Usage(input_tokens=1_000_000), datetime.now(UTC)
    sold = [("azure", "gpt-4o"), ("vertex", "claude-haiku-4-5"), ("bedrock", "claude-haiku-4-5")]
    assert [prices.cost(*model, usage, now) for model in sold] == [None, None, Decimal(3)]


def test_a_client_must_be_the_vendors_async_one(vendor):
    blocking = openai.OpenAI(base_url=vendor.url("openai"), api_key=KEY)
    for spec, client in (("openai", blocking), ("anthropic", azure(vendor)), ("google", "vertex")):
        with pytest.raises(ValueError, match="must be an async client"):
            Model(spec, client=client)
    with pytest.raises(ValueError, match="its own address and key"):
        Model("chat", client=azure(vendor), api_key=KEY)
