"""The store against a server on loopback that keeps S3's rules."""

import base64
import hashlib
import subprocess
import sys
import uuid

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from toolbridge.errors import StoreFailed
from toolbridge.store.objects import Store


def refusal(status, code, message):
    body = (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>{code}</Code><Message>{message}</Message>'
        "<AWSAccessKeyId>dummy-key</AWSAccessKeyId></Error>"
    )
    return web.Response(status=status, text=body)


@pytest.fixture
async def bucket(monkeypatch):
    """The URL of a bucket with Object Lock. Its server shares the test's loop, so no call may block."""
    objects = {}

    async def answer(request):
        name, body = request.match_info["name"], await request.read()
        if name.endswith("/forbidden"):
            return refusal(403, "AccessDenied", "Not authorized to perform s3:PutObject")
        if "list-type" in request.query:
            return web.Response(text="<ListBucketResult></ListBucketResult>")
        if request.method == "PUT":
            checksum = base64.b64encode(hashlib.sha256(body).digest()).decode()
            if request.headers.get("x-amz-checksum-sha256") != checksum:
                return refusal(400, "InvalidRequest", "Object Lock needs a checksum")
            if name in objects and request.headers.get("If-None-Match") == "*":
                return refusal(412, "PreconditionFailed", "It exists")
            objects[name] = body
        if name not in objects:
            return refusal(404, "NoSuchKey", "There is no such key")
        content = objects.pop(name) if request.method == "DELETE" else objects[name]
        return web.Response(
            body=content if request.method in ("GET", "HEAD") else b"",
            headers={"ETag": '"1"', "x-amz-version-id": "v1"},
        )

    app = web.Application()
    app.router.add_route("*", "/{name:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "NO_PROXY": "127.0.0.1",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield f"s3://shop/{uuid.uuid4().hex}"


async def test_a_bucket_with_object_lock_takes_every_write(bucket):
    store = Store(bucket, None)
    await store.create("record", b"first")
    await store.create("record", b"second")
    await store.put("file", b"photo")
    assert [await store.get(name) for name in ("record", "file", "absent")] == [b"first", b"photo", None]
    assert (await store.names("empty"), await store.folders("empty")) == ([], [])


async def test_a_refusal_leads_with_the_servers_reason_and_quotes_no_credential(bucket):
    with pytest.raises(StoreFailed, match="failed: AccessDenied: Not authorized to perform") as failed:
        await Store(bucket, None).put("forbidden", b"")
    assert "dummy" not in str(failed.value)


async def test_a_plain_http_endpoint_names_the_variable_that_allows_it(bucket, monkeypatch):
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    with pytest.raises(StoreFailed, match="AWS_ALLOW_HTTP=true"):
        await Store(bucket, None).put("file", b"")


READ_AND_EXIT = """
import asyncio, sys
from toolbridge.store.objects import Store

async def main(store):
    await asyncio.gather(*(store.put(f"a/{n}", b"x") for n in range(20)))
    await asyncio.gather(*map(store.get, await store.names("a")))

asyncio.run(main(Store(sys.argv[1], None)))
"""


@pytest.mark.slow
def test_a_process_that_exits_just_after_reading_exits_cleanly(tmp_path):
    command = [sys.executable, "-c", READ_AND_EXIT, tmp_path.as_uri()]
    assert [subprocess.run(command).returncode for _ in range(16)] == [0] * 16


async def test_purging_says_that_a_bucket_keeps_earlier_versions(bucket):
    await (store := Store(bucket, None)).put("files/a", b"a")
    with pytest.raises(StoreFailed, match="keeps earlier versions"):
        await store.purge("files/a")
