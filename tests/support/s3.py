"""A real S3 server on loopback."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from toolbridge.temporal.devserver import free_port

KEY, SECRET, BUCKET = "dummy", "dummy-secret", "shop"


@contextmanager
def s3_server(folder):
    """Gives the variables with which a client reaches its bucket."""
    if not (weed := shutil.which("weed")):
        pytest.skip("seaweedfs is not on PATH; conda-forge has it")
    ports = {}
    while len(set(ports.values())) < 8:
        ports = {
            f"{part}.port{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3.ip.bind": "127.0.0.1",
        "dir": folder,
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "master.raftHashicorp": "true",
    }
    url = f"http://127.0.0.1:{ports['s3.port']}"
    command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            _make_bucket(url, server, folder / "log")
            yield {
                "AWS_ENDPOINT_URL": url,
                "AWS_ALLOW_HTTP": "true",
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET,
            }
        finally:
            server.kill()


def _make_bucket(url, server, log):
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    s3 = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=url,
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=config,
    )
    while True:
        assert server.poll() is None, log.read_text()[-2000:]
        try:
            return s3.create_bucket(Bucket=BUCKET)
        except (BotoCoreError, ClientError):
            time.sleep(0.2)
