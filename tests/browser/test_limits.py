"""Where a browser may go, and what becomes of its secrets. Every address here is one of the test's own sites."""

import asyncio
import base64
import html
import json
import ssl
from datetime import datetime
from urllib.parse import quote, quote_plus

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from headrace.integrations.browser import snapshots
from headrace.integrations.browser.hosts import Hosts
from headrace.integrations.browser.task_secrets import Secret, TaskSecrets
from tests.browser.pages import click, drive, on, posts, redirect, serve, task, told
from tests.mock_models import Call


@pytest.mark.parametrize("limit", ["private", "allowedHosts"])
async def test_no_link_redirect_or_subresource_reaches_a_host_that_is_out_of_bounds(
    project, mock, site, other_site, limit
):
    away = other_site.url
    page = f"""<img src={away}/image><iframe src={away}/frame></iframe><a href=/hop>Hop</a>
        <script>fetch("/hop"); new WebSocket("ws://{other_site.address}")</script>"""
    serve(site, {"/": page, "/hop": lambda request: redirect(away)})
    if limit == "allowedHosts":
        project.settings(f"network: {{allow: ['{other_site.address}']}}")
    urls = (away, away.replace("127.0.0.1", "localhost"), (project.root / "headrace.yaml").as_uri())
    drive(mock, click('"Hop"'), *(Call("navigate", {"url": url}) for url in urls))
    agent = await project.open(task(site.url, "allowedHosts: []" * (limit == "allowedHosts")))
    assert (await agent.invoke("start")).status == "completed"
    assert other_site.received == []
    remedy = "network.allow" if limit == "private" else "allowedHosts"
    assert all(remedy in told(request) for request in mock.requests[:4])
    assert "is not an http or https URL" in told(mock.requests[4])


async def test_a_computed_start_url_needs_network_allow(project, site):
    run = await (await project.open(task("{{input}}"))).invoke("start", site.url)
    assert (run.status, site.received) == ("failed", [])
    assert f'add "{site.address}" to network.allow' in run.error["message"]
    project.settings(f"network: {{allow: ['{site.address}']}}")
    assert (await (await project.open()).invoke("start", site.url)).status == "completed"


async def test_a_secret_is_in_no_prompt_log_trace_or_screenshot_and_works_only_on_its_own_site(
    project, mock, site, other_site, monkeypatch, caplog
):
    def echo(request):
        shown = html.escape(request.query["pin"])
        return f"""<title>{shown}</title><p style="width: 400px">Your PIN is <b>{shown}</b></p>
            <p>{html.escape(shown)}</p><p>{base64.b64encode(request.query["pin"].encode()).decode()}</p>
            <input value="{shown}"><input aria-label=Short maxlength=3>
            <iframe srcdoc="<p>{html.escape(shown)}</p>"></iframe><iframe src={other_site.url}></iframe>
            <iframe loading=lazy src=/ style="margin-top: 9000px"></iframe>"""

    serve(
        site,
        {"/": "<form action=/echo><input name=pin aria-label=PIN><button>Go</button></form>", "/echo": echo},
    )
    serve(
        other_site, {"/": "<input aria-label=Foreign oninput=\"fetch('/', {method: 'POST', body: value})\">"}
    )
    project.settings(f"network: {{allow: ['{other_site.address}']}}")
    agent = await project.open(task(site.url, "secrets: [PIN]"))
    typing, going = on("typeSecret", '"PIN"', secret="PIN"), click('"Go"')

    async def screenshots(pin, *more):
        monkeypatch.setenv("PIN", pin)
        drive(mock, [typing, going], *more)
        trace = await agent.trace((await agent.invoke("start")).id)
        steps = [each["result"] for each in trace["effects"] if each["kind"] == "browser"]
        return trace, [
            (await project.api("GET", f"/files/{each['screenshot']}")).content for each in steps[:3]
        ]

    elsewhere = [on("typeSecret", field, secret="PIN") for field in ('"Foreign"', '"Short"')]
    trace, first = await screenshots('qz"7 4', Call("read"), *elsewhere)
    assert site.received[-1].query["pin"] == 'qz"7 4'
    assert "Your PIN is [secret:PIN]" in told(mock.requests[2])
    assert told(mock.requests[2]).partition("# Page")[0].count("[secret:PIN]") == 5
    assert "only on its own site" in told(mock.requests[3])
    assert "was emptied" in told(mock.requests[4])
    assert posts(other_site) == []
    assert "qz" not in json.dumps([trace, [request.body for request in mock.requests], caplog.text])
    # Another secret of the same width gives the very same pictures only if none of it shows.
    assert (await screenshots('qz"4 7'))[1] == first


@given(st.text(st.characters(categories=("L", "N", "P", "S"), max_codepoint=0x24F), min_size=4, max_size=20))
def test_a_secret_is_found_however_a_page_spells_it(value):
    task_secrets = TaskSecrets({"key": Secret(value, Hosts([]))})
    quoted = json.dumps(value, ensure_ascii=False)[1:-1]
    for spelling in (
        value,
        quote(value),
        quote_plus(value),
        quoted,
        quoted.replace("'", "''"),
        " ".join(value),
        quote(quote(value, safe="")),
        html.escape(value),
        html.escape(html.escape(value)),
        "".join(f"&#{ord(each)};" for each in value),
        json.dumps(value)[1:-1],
        base64.b64encode(value.encode()).decode(),
        quote(base64.b64encode(value.encode())),
        base64.urlsafe_b64encode(value.encode()).decode().rstrip("="),
    ):
        assert task_secrets.redact(f"\0{spelling}\0").strip("\0\\'") == "[secret:key]"


@pytest.mark.parametrize("user", ["a", "ad", "ada"])
def test_a_secret_is_found_inside_a_longer_base64_text(user):
    task_secrets = TaskSecrets({"key": Secret("correct horse?", Hosts([]))})
    shown = task_secrets.redact(base64.b64encode(f"{user}:correct horse?:more".encode()).decode())
    before, label, after = shown.partition("[secret:key]")
    assert label and len(before) <= 6 and len(after) <= 10


@given(st.lists(st.integers(0, 40_000), max_size=6))
def test_the_parts_of_a_long_page_are_bounded_and_lose_nothing(lengths):
    text = "\n".join("x" * length for length in lengths)
    count = int(snapshots.part_of(text, 1).partition(" of ")[2].rstrip(".)") or 1)
    parts = [snapshots.part_of(text, n + 1).partition("\n(This")[0] for n in range(count)]
    assert "".join(parts) == text
    assert max(map(len, parts)) <= snapshots.PART_LENGTH + 1


@pytest.mark.parametrize(
    ("entry", "url", "is_listed"),
    [
        ("Shop.Example", "https://www.shop.example/a", True),
        ("shop.example", "https://user.shop.example", False),
        ("*.shop.example", "https://a.b.shop.example", True),
        ("*.shop.example", "https://notshop.example", False),
        ("shop.example", "https://shop.example@other.example", False),
        ("https://shop.example/login", "http://shop.example", False),
        ("bücher.example", "http://xn--bcher-kva.example", True),
        ("[::1]:80", "http://[::1]:81", False),
    ],
)
def test_how_hosts_are_matched(entry, url, is_listed):
    assert Hosts([entry]).has_url(url) == is_listed


@pytest.fixture
async def untrusted(project, tmp_path):
    """The address of a site whose certificate nobody vouches for."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    unsigned = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2099, 1, 1)
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "site.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        + unsigned.sign(key, hashes.SHA256()).public_bytes(pem)
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "site.pem")
    async with await asyncio.start_server(lambda _, to: to.close(), "127.0.0.1", 0, ssl=tls) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        project.settings(f"network: {{allow: ['{address}']}}")
        yield f"https://{address}"


async def test_a_certificate_error_makes_chromium_call_nobody_else(project, mock, site, untrusted):
    """`stays_on_this_machine` would see it."""
    drive(mock, Call("navigate", {"url": untrusted}), Call("look", {"seconds": 1}))
    await (await project.open(task(site.url))).invoke("start")
    assert "ERR_CERT_AUTHORITY_INVALID" in told(mock.requests[1])
    assert "gstatic" not in json.dumps(mock.requests[-1].messages)


async def test_the_model_cannot_click_past_a_certificate_warning(project, mock, site, untrusted):
    drive(mock, Call("navigate", {"url": untrusted}), click('"Advanced"'), Call("back"))
    run = await (await project.open(task(site.url))).invoke("start")
    assert "This is the browser's error page" in told(mock.requests[2])
    assert "Proceed" not in told(mock.requests[2])
    assert run.output["url"] == f"{site.url}/"
