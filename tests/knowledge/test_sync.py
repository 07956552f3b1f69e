import asyncio
import os
import shutil

import pytest
from aiohttp import web

from headrace.integrations.http.urls import parse_url
from headrace.knowledge.service import Knowledge
from headrace.knowledge.sources import site as crawler
from tests.processes import until

pytestmark = pytest.mark.slow
POLICY = "# Policy\n## Returns\nReturns take 30 days.\n## Delivery\nDelivery is free."


async def test_only_what_changed_is_embedded_again(library, embeddings):
    for name, text in (
        ("policy.md", POLICY),
        ("old.md", "Cheques are accepted."),
        ("a.md", "Vouchers expire."),
    ):
        library.write(name, text)
    await library.open()
    assert await library.sources("cheques") == ["old.md"]
    embeddings.texts.clear()
    before = (library.folder / "policy.md").stat()
    library.write("policy.md", POLICY.replace("30", "14"))
    os.utime(library.folder / "policy.md", ns=(before.st_atime_ns, before.st_mtime_ns))
    (library.folder / "old.md").unlink()
    (library.folder / "a.md").rename(library.folder / "b.md")
    await library.sync()
    assert embeddings.texts == ["Policy\nReturns\nReturns take 14 days."]
    assert [each["text"] for each in await library.search("returns take days")] == [
        "Returns\nReturns take 14 days."
    ]
    assert [await library.sources(each) for each in ("cheques", "vouchers")] == [[], ["b.md"]]
    assert [(await library.sync())[key] for key in ("unchanged", "embedded")] == [2, 0]
    assert (await library.sync(rebuild=True))["embedded"] == 3
    assert await library.sources("vouchers") == ["b.md"]


async def test_a_server_notices_a_new_file(library):
    await library.project.open()
    assert await library.search("vouchers") == []
    library.write("new.md", "Vouchers expire.")
    assert await until(lambda: library.sources("vouchers")) == ["new.md"]


async def test_another_model_gets_another_index(library, embeddings):
    library.write("policy.md", POLICY)
    await library.open()
    await library.upload("money.txt", "Refund")
    library.configure(embeddings="vectors:large")
    await library.open()
    assert await library.sources("reimbursement") == ["money.txt"]
    assert embeddings.texts.count("Policy\nDelivery\nDelivery is free.") == 2
    collection = await library.project.agent.engine.service(Knowledge).collection("help")
    assert await collection.index.read("SELECT dimensions FROM knowledge_indexes") == [(768,)]


async def test_a_missing_folder_keeps_its_documents_until_it_is_no_longer_named(library):
    library.project.write("docs/guide/start.md", "Plug it in.")
    library.configure(sources=["docs/"])
    await library.open()
    shutil.rmtree(library.project.root / "docs")
    assert "cannot be listed" in (await library.sync())["problems"][0]
    assert await library.sources("plug") == ["guide/start.md"]
    library.configure()
    await library.open()
    assert await library.sources("plug") == []


async def test_a_rate_limit_is_waited_out_and_an_outage_loses_nothing(library, embeddings):
    statuses = [429, 429]

    async def refuse(_):
        error, headers = {"error": {"message": "No"}}, {"retry-after": "0"}
        return web.json_response(error, status=statuses.pop(), headers=headers) if statuses else None

    embeddings.before_answer = refuse
    library.write("policy.md", POLICY)
    await library.open()
    statuses += [500] * 10
    library.write("policy.md", POLICY.replace("30", "14"))
    assert "server error" in (await library.project.api("POST", "/knowledge/help/sync")).json()["error"]
    statuses.clear()
    assert "Delivery" in (await library.search("delivery"))[0]["text"]
    await library.sync()
    assert "14" in (await library.search("returns"))[0]["text"]


async def test_a_kill_leaves_whole_documents_and_searches_go_on_meanwhile(library, embeddings):
    def edition(name, word):
        library.write(f"{name}.md", "".join(f"## Part {n}\n{name} {word}\n" for n in range(150)))

    async def editions():
        question = {"query": "part", "limit": 100}
        filters = ({"source": f"{name}.md"} for name in ("alpha", "beta"))
        replies = [
            await server.api("POST", "/knowledge/help/search", question | {"filter": f}) for f in filters
        ]
        return [{each["text"].split()[-1] for each in reply.json()["passages"]} for reply in replies]

    async def hang_within_beta(body):
        if "Part 140\nbeta second" in body["input"]:
            is_stuck.set()
            await asyncio.Event().wait()

    edition("alpha", "first"), edition("beta", "first")
    server, is_stuck = await library.project.serve(), asyncio.Event()
    await server.api("POST", "/knowledge/help/sync")
    embeddings.before_answer = hang_within_beta
    edition("alpha", "second"), edition("beta", "second")
    await is_stuck.wait()
    assert await editions() == [{"second"}, {"first"}]
    assert (await server.api("GET", "/knowledge")).json()["items"][0]["progress"]["total"] == 2
    await server.kill()

    embeddings.before_answer, embeddings.texts = None, []
    await server.start()
    await server.api("POST", "/knowledge/help/sync")
    assert await editions() == [{"second"}, {"second"}]
    assert not [text for text in embeddings.texts if "alpha" in text]


async def test_the_commands_sync_and_search(library):
    library.write("policy.md", POLICY)
    library.write("scan.pdf", "no")
    command = library.project.command
    synced = await command("knowledge", "sync")
    assert (synced.code, synced.err) == (0, "")
    assert "help: 1 added" in synced.out and "scan.pdf was not read. It is damaged" in synced.out
    library.write("policy.md", POLICY.replace("30", "14"))
    assert "Returns take 14 days." in (await command("knowledge", "search", "help", "returns")).out


def serve_pages(site, pages):
    def answer(request):
        page = pages.get(request.path, 404)
        if isinstance(page, int):
            return web.Response(status=page)
        if isinstance(page, tuple):
            return web.Response(status=302, headers={"location": page[0]})
        return web.Response(body=page.encode("cp1252"), content_type="text/html", charset="windows-1252")

    site.answer = answer


async def test_a_site_is_crawled_within_its_path_and_rules(library, site, embeddings):
    links = ["returns#top", "old", "private", "/shop", "away", "index.html", "mailto:a@example.org", "a.png"]
    pages = {
        "/robots.txt": "User-agent: *\nDisallow: /help/private",
        "/help": ("/help/",),
        "/help/": f"<nav>{''.join(f'<a href={link}>x</a>' for link in links)}</nav><p>Welcome",
        "/help/returns": "<h1>Returns</h1><p>Returns cost £3.<a href=labels></a>",
        "/help/labels": "<p>Labels are printed at home.",
        "/help/old": "<p>Cheques are accepted.",
        "/help/away": (f"{embeddings.site.url}/internal",),
    }
    serve_pages(site, pages := pages | {"/help/index.html": pages["/help/"]})
    library.configure(sources=[f"{site.url}/help"])
    await library.open()
    [found] = await library.search("returns")
    assert (found["source"], found["text"]) == (f"{site.url}/help/returns", "Returns cost £3.")
    assert await library.sources("welcome") == [f"{site.url}/help/"]
    assert not {"/help/private", "/shop", "/help/a.png"} & {each.path for each in site.received}
    assert "/internal" not in {each.path for each in embeddings.site.received}
    [refused] = (await library.sync())["unreadable"]
    assert refused["source"].endswith("/away") and "network.allow" in refused["error"]

    pages["/help/returns"] = 503
    assert "503" in (await library.sync())["problems"][0]
    assert [len(await library.search(each)) for each in ("returns", "labels")] == [1, 1]
    del pages["/help/old"]
    assert [(report := await library.sync())["removed"], report["embedded"]] == [1, 0]
    assert await library.sources("cheques") == []


async def test_a_sitemap_lists_pages_up_to_the_limit(library, site):
    locations = "".join(f"<url><loc>{site.url}/{n}</loc></url>" for n in range(5))
    pages = {f"/{n}": f"<p>Article number {n}" for n in range(5)}
    serve_pages(site, pages | {"/maps/sitemap.xml": f"<urlset>{locations}</urlset>"})
    library.configure(sources=[f"{site.url}/maps/sitemap.xml"], maxPages=4)
    await library.open()
    assert "maxPages" in (await library.sync())["problems"][0]
    assert len(await library.search("article")) == 3


async def test_a_sitemap_is_not_a_way_into_the_rest_of_the_site(library, site):
    pages = {"/help/a": "<p>Article<a href=/shop></a>", "/shop": "<p>Article on sale"}
    serve_pages(site, pages | {"/help/map.xml": f"<urlset><url><loc>{site.url}/help/a</loc></url></urlset>"})
    library.configure(sources=[f"{site.url}/help/map.xml"])
    await library.open()
    assert await library.sources("article") == [f"{site.url}/help/a"]


async def test_escaped_dots_do_not_lead_above_the_address(library, site):
    links = ["%2e%2e/shop", "..%2Fshop", "..\\shop", f"{site.url}/help/../shop"]
    serve_pages(site, {"/help/": "<p>Welcome" + "".join(f'<a href="{link}"></a>' for link in links)})
    library.configure(sources=[f"{site.url}/help/"])
    await library.open()
    assert {each.path for each in site.received} == {"/help/", "/robots.txt"}


async def test_a_redirect_does_not_move_the_bounds_of_a_crawl(library, site):
    pages = {
        "/help/": ("/help/en/home",),
        "/help/en/home": "<p>Welcome<a href=returns></a>",
        "/help/en/returns": "<p>Returns are free.",
        "/": "<p>Kettles on sale",
    }
    serve_pages(site, pages)
    library.configure(sources=[f"{site.url}/help/"])
    await library.open()
    assert len(await library.search("returns")) == 1
    pages["/help/"] = ("/",)
    assert f"redirects to {site.url}/," in (await library.sync())["problems"][0]
    assert [len(await library.search(each)) for each in ("returns", "kettles")] == [1, 0]


async def test_other_work_goes_on_among_a_pages_links(library, site, monkeypatch):
    parsed, seen_by_other_work = [], set()
    monkeypatch.setattr(crawler, "parse_url", lambda *given: parsed.append(given) or parse_url(*given))
    serve_pages(site, {"/help/": "<p>Welcome" + "".join(f"<a href=/{n}></a>" for n in range(3000))})
    library.configure(sources=[f"{site.url}/help/"])
    opening = asyncio.create_task(library.open())
    while not opening.done():
        seen_by_other_work.add(len(parsed))
        await asyncio.sleep(0 if parsed else 0.01)
    await opening
    assert any(1000 < count < 2000 for count in seen_by_other_work)


async def test_names_that_are_not_utf_8_stay_apart(library):
    for name in (b"caf\xe9.md", b"caf\xe8.md"):
        library.write(os.fsdecode(name), "Gasket")
    await library.open()
    assert len(set(await library.sources("gasket"))) == 2


async def test_a_bad_link_or_a_closed_subfolder_stops_nothing_else(library, monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied", str(path))
        return real(path)

    library.write("closed/a.md", "Gasket")
    await library.open()
    monkeypatch.setattr(os, "scandir", scandir)
    (library.folder / "loop.md").symlink_to("loop.md")
    library.write("b.md", "Gasket")
    report = await library.sync()
    assert [each["source"] for each in report["unreadable"]] == ["loop.md"]
    assert "closed/ cannot be listed" in report["problems"][0]
    assert sorted(await library.sources("gasket")) == ["b.md", "closed/a.md"]


async def test_a_folder_may_be_named_added(library):
    library.project.write("added/a.md", "Gasket")
    library.configure(sources=["added"])
    await library.open()
    await library.upload("b.md", "Gasket")
    await library.sync()
    assert sorted(await library.sources("gasket")) == ["a.md", "b.md"]


async def test_a_rebuild_keeps_the_index_while_the_model_is_down(library, embeddings):
    async def refuse(_):
        return web.json_response({"error": {"message": "No"}}, status=401)

    library.write("a.md", "Gasket")
    await library.open()
    embeddings.before_answer = refuse
    assert not (await library.project.api("POST", "/knowledge/help/sync", rebuild=True)).is_success
    embeddings.before_answer = None
    assert await library.sources("gasket") == ["a.md"]


async def test_a_damaged_index_is_built_again_and_keeps_no_server_from_starting(library):
    await library.open()
    await library.upload("a.md", "Gasket")
    await library.project.close()
    with (library.project.root / ".headrace/knowledge.db").open("r+b") as file:
        file.write(b"damaged")
    await library.open()
    assert await library.sources("gasket") == ["a.md"]
