"""docker-compose.yml as Compose reads it, and its commands as plain processes. No container is run."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from tests.support.agents import unique
from tests.support.encryption import ENCRYPTION_KEY
from tests.support.waiting import eventually
from toolbridge import DecisionRefused, connect
from toolbridge.desk import payments
from toolbridge.providers.vendors import VENDORS
from toolbridge.settings import Settings
from toolbridge.signing import new_pair
from toolbridge.temporal.devserver import free_port, temporal_cli

ROOT = Path(__file__).parents[2]
MODEL_KEYS = {vendor.key_env: "model-key" for vendor in VENDORS.values() if vendor.key_env}
DOTENV = {
    "POSTGRES_PASSWORD": "database-password",
    "TOOLBRIDGE_ENCRYPTION_KEYS": ENCRYPTION_KEY,
    **MODEL_KEYS,
}
SIGNING, TRUSTED = new_pair()
DOTENV |= {"TOOLBRIDGE_SIGNING_KEY": SIGNING, "TOOLBRIDGE_TRUSTED_KEYS": TRUSTED}


def compose_config(folder, dotenv):
    if not (compose := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not on PATH; conda-forge has it")
    shutil.copy(ROOT / "docker-compose.yml", folder)
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in dotenv.items()))
    command = [compose, "config", "--format=json"]
    return subprocess.run(command, cwd=folder, env={"HOME": str(folder)}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    done = compose_config(tmp_path_factory.mktemp("compose"), DOTENV)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("missing", ["POSTGRES_PASSWORD", "TOOLBRIDGE_TRUSTED_KEYS"])
def test_it_does_not_start_without_a_password_or_without_keys(tmp_path, missing):
    done = compose_config(tmp_path, {name: value for name, value in DOTENV.items() if name != missing})
    assert done.returncode
    assert missing in done.stderr


def test_each_secret_reaches_only_the_services_that_need_it(services):
    def holders(secret):
        return {name for name, service in services.items() if secret in json.dumps(service)}

    assert MODEL_KEYS.items() <= services["worker"]["environment"].items()
    assert holders("model-key") == {"worker"}
    assert holders("database-password") == {"postgres", "schema", "temporal"}
    assert holders(ENCRYPTION_KEY) == holders(TRUSTED) == {"worker", "payments", "console"}
    assert holders(SIGNING) == {"console"}


def test_services_are_pinned_checked_and_published_only_on_loopback(services):
    for name, service in services.items():
        assert "build" in service or re.search(r":\d+\.\d+", service["image"]), name
        assert "healthcheck" in service or service["restart"].startswith("on-failure"), name
    published = {name: port["host_ip"] for name, s in services.items() for port in s.get("ports", ())}
    assert published == dict.fromkeys(["temporal", "ui", "console"], "127.0.0.1")
    assert services["schema"]["image"].split(":")[1] == services["temporal"]["image"].split(":")[1]


def copied_into_the_image():
    lines = re.findall(r"^COPY (?!--from)(.+) (\S+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    return {source: target for sources, target in lines for source in sources.split()}


def test_the_image_is_not_root_and_is_sent_only_what_it_copies():
    ignored = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert ignored[0] == "*"
    assert {line[1:] for line in ignored if line.startswith("!")} == set(copied_into_the_image())
    assert all((ROOT / source).exists() for source in copied_into_the_image())
    assert int(re.findall(r"^USER (\d+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[-1]) > 0


def test_the_manual_describes_every_setting():
    documented = re.findall(
        r"^\| `TOOLBRIDGE_(\w+)` \|", (ROOT / "docs/operating.md").read_text(), re.MULTILINE
    )
    assert sorted(documented) == sorted(name.upper() for name in Settings.model_fields)


class Process:
    """A service with its own command and environment, and this machine's addresses and folders."""

    def __init__(self, service, folder, address, namespace):
        self.service, self.folder, self.port = service, folder, free_port()
        volume = folder / service["volumes"][0]["source"] if "volumes" in service else folder
        volume.mkdir(exist_ok=True)
        self._swaps = {"temporal:7233": address, "0.0.0.0": "127.0.0.1", "/data": str(volume), "$$": "$"}
        self._swaps["///store"] = f"//{folder}/store"
        self._swaps |= dict.fromkeys(["9464", "8787"], str(self.port))
        self.env = {name: self._local(value) for name, value in service["environment"].items() if value}
        path = [str(Path(sys.executable).parent), str(temporal_cli().parent), os.defpath]
        self.env |= {"PATH": os.pathsep.join(path), "HOME": str(folder), "TEMPORAL_NAMESPACE": namespace}

    def _local(self, text):
        return re.sub("|".join(map(re.escape, self._swaps)), lambda found: self._swaps[found[0]], text)

    def spawn(self, command=None, **streams):
        command = command or [*(self.service.get("entrypoint") or ()), *self.service["command"]]
        return subprocess.Popen(map(self._local, command), cwd=self.folder, env=self.env, **streams)

    async def run(self, command=None):
        with self.spawn(command, stdout=subprocess.PIPE, text=True) as process:
            output, _ = await asyncio.to_thread(process.communicate)
        return process.returncode, output

    async def healthy(self):
        return (await self.run(self.service["healthcheck"]["test"][1:]))[0] == 0


@pytest.mark.slow
async def test_the_services_commands_pay_a_refund_that_the_console_approves(services, server, env, tmp_path):
    namespace = unique("deployed")
    job, worker, payer, console = (
        Process(services[name], tmp_path, server.address, namespace)
        for name in ("namespace", "worker", "payments", "console")
    )
    for source, target in copied_into_the_image().items():
        if target == "./":
            shutil.copy(ROOT / source, tmp_path)
    assert [(await job.run())[0] for _ in ("first start", "restart")] == [0, 0]
    assert not await worker.healthy()

    with ExitStack() as stack:
        running = {}
        for service in (worker, payer, console):
            running[service] = stack.enter_context(service.spawn())
            stack.callback(running[service].kill)
        _, token = await console.run(["toolbridge", "reviewers", "add", "reviewer-1"])
        for service in running:
            await eventually(service.healthy)

        for name in ("TEMPORAL_NAMESPACE", "TOOLBRIDGE_ENCRYPTION_KEYS", "DESK_DATABASE"):
            env.setenv(name, payer.env[name])
        client = await connect(task_queue="toolbridge")
        run = await client.start("support", "Refund A-2088.", context={"customer": "c-1"})
        [request] = await eventually(client.pending)
        with pytest.raises(DecisionRefused, match="not signed"):
            await run.approve(request.id, by="reviewer-1")
        async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token.strip()}"}) as http:
            decision = {"workflow_id": run.id, "request_id": request.id, "action": "approve"}
            answer = await http.post(f"http://127.0.0.1:{console.port}/api/decisions", json=decision)
        assert answer.status_code == 200
        assert "It has been paid" in (await run.result()).text
        await eventually(lambda: len(list(tmp_path.glob("store/audit/*/*/*/*.json"))) == 2)
        status, listed = await console.run(["toolbridge", "audit", "--verify", "--json"])
        assert (status, [record["proof"] for record in json.loads(listed)]) == (
            0,
            ["verified", "no decision"],
        )

        for process in running.values():
            process.terminate()
        assert [await asyncio.to_thread(process.wait) for process in running.values()] == [0, 0, 0]

    assert [receipt.order_id for receipt in payments.receipts()] == ["A-2088"]
    history = await client.temporal.get_workflow_handle(run.id).fetch_history()
    takers = [event.activity_task_started_event_attributes.identity for event in history.events]
    assert sum(taker.startswith(f"{running[payer].pid}@") for taker in takers) == 1
