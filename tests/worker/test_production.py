"""A worker whose Temporal is elsewhere does not start unprotected. No test here leaves loopback."""

import pytest
import temporalio.client
from temporalio.worker import Worker

from tests.support.agents import Till, echo, scripted
from toolbridge import ToolbridgeError
from toolbridge.activities.runtime.registry import Registry
from toolbridge.plugin import AgentsPlugin
from toolbridge.settings import load_settings
from toolbridge.signing import new_pair
from toolbridge.testing import call
from toolbridge.testing.sandbox import isolated_client
from toolbridge.worker import serve
from toolbridge.worker.production import require_safeguards

ELSEWHERE = "temporal.invalid:7233"
KEYS, STORE = "toolbridge keygen", "TOOLBRIDGE_STORE=s3"
PAYER = scripted([call("pay", order="A", cents=1), "Paid."], Till(approval=True, queue="payments").tool)


def named_elsewhere(temporal):
    """The connection is made already, and stays on loopback."""
    temporal.service_client.config.target_host = ELSEWHERE


@pytest.fixture
def advice(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def given(agent=PAYER, address=ELSEWHERE, queue="toolbridge", keys="", store=""):
        monkeypatch.setenv("TOOLBRIDGE_TRUSTED_KEYS", keys)
        monkeypatch.setenv("TOOLBRIDGE_STORE", store)
        try:
            require_safeguards(address, Registry([agent], load_settings()), queue)
        except ToolbridgeError as error:
            return [fix for fix in (KEYS, STORE) if fix in str(error)]
        return []

    return given


def test_each_safeguard_is_set_or_declined_by_name(advice):
    assert advice() == [KEYS, STORE]
    assert advice(keys=new_pair()[1]) == advice(keys=" Anyone") == [STORE]
    assert advice(store="records") == advice(store="None") == [KEYS]
    assert advice(keys="anyone", store="none") == []
    assert (load_settings().trusted_keys, load_settings().store) == ([], None)
    assert advice(keys=f"anyone,{new_pair()[1]}", store="none") == [KEYS]  # `anyone` is not a key


def test_only_the_tools_that_a_worker_answers_for_count(advice):
    assert advice(scripted([], echo)) == []
    assert advice(scripted([], Till().tool)) == [STORE]
    assert advice(scripted([], Till(effect="read", approval=True).tool)) == [KEYS]
    assert (advice(queue="payments"), advice(queue="search")) == ([KEYS, STORE], [])


def test_only_loopback_is_exempt(advice):
    for address in ("127.0.0.1:7233", "127.8.0.1:1", "[::1]:7233", "LocalHost:7233", "http://localhost:7233"):
        assert advice(address=address) == []
    for address in ("temporal:7233", "192.0.2.1:7233", "localhost.invalid:7233", "127.0.0.1.invalid:7233"):
        assert advice(address=address) == [KEYS, STORE]


async def test_a_worker_and_the_plugin_refuse_and_the_testing_kit_needs_nothing(client, server):
    named_elsewhere(client.temporal)
    with pytest.raises(ToolbridgeError, match=f"(?s){ELSEWHERE}.*'pay' needs approval.*'pay' has effects"):
        async with serve(client, [PAYER]):
            pass

    plugin = AgentsPlugin([PAYER], task_queue=client.settings.task_queue)
    named_elsewhere(host := await temporalio.client.Client.connect(server.address, plugins=[plugin]))
    with pytest.raises(ToolbridgeError, match=KEYS):
        Worker(host, task_queue=client.settings.task_queue)

    named_elsewhere((isolated := await isolated_client(server.address)).temporal)
    async with serve(isolated, [PAYER]) as queues:
        assert len(queues) == 2
