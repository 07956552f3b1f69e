import pytest

from headrace.browser.proxy import Proxy
from tests.conftest import Site


@pytest.fixture
async def other_site():
    async with Site() as server:
        yield server


@pytest.fixture(autouse=True)
def stays_on_this_machine(monkeypatch):
    """Chromium must ask for nothing but the test's own sites."""
    strangers = []
    connect = Proxy._connect

    async def checked(self, host, port):
        if host not in ("127.0.0.1", "localhost"):
            strangers.append(host)
            raise OSError
        return await connect(self, host, port)

    monkeypatch.setattr(Proxy, "_connect", checked)
    yield
    assert not strangers
