import pytest

from tests.support.vendor import VENDORS, Reply, Vendor, in_order
from toolbridge.providers.vendors import VENDORS as SETTINGS


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    for settings in SETTINGS.values():
        for name in filter(None, (settings.model_env, settings.key_env, *settings.url_envs)):
            monkeypatch.delenv(name, raising=False)


@pytest.fixture
def vendor():
    with Vendor(in_order(Reply("Hello."))) as running:
        yield running


@pytest.fixture(params=VENDORS)
def spec(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def model(request, vendor, spec):
    return vendor.model(spec, stream=request.param)
