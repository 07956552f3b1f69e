import pytest

from headrace.integrations.browser.proxy import Proxy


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
