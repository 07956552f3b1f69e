import pytest

from tests.knowledge.files import docx, pdf, xlsx

pytestmark = pytest.mark.slow


async def test_every_format_is_found_and_an_unreadable_file_stops_nothing(library):
    library.write("manual.pdf", pdf([(50, 700, "Contents")], [(50, 700, "Descale the kettle monthly.")]))
    library.write("terms.docx", docx(("Heading1", "Terms"), ("Normal", "The warranty lasts two years.")))
    library.write("prices.xlsx", xlsx(Prices=[["item", "price"], ["Toaster", 30]]))
    library.write("more/stores.csv", "city;opens\nBergen;nine")
    library.write("jobs.html", "<h1>Jobs</h1><p>Apprentices wanted.")
    library.write("locked.pdf", pdf([(50, 700, "Secret")], is_encrypted=True))
    library.write("photo.png", b"\x89PNG")
    library.write("empty.md", "")
    library.write(".hidden.md", "Hidden")
    library.project.write("outside.txt", "Private")
    (library.folder / "link.txt").symlink_to(library.project.root / "outside.txt")
    await library.open()
    causes = {each["source"]: each["error"] for each in (await library.sync())["unreadable"]}
    wanted = {
        "locked.pdf": "encrypted",
        "photo.png": "not a PDF",
        "empty.md": "no text",
        "link.txt": "leads out",
    }
    assert causes.keys() == wanted.keys() and all(wanted[name] in causes[name] for name in wanted)
    [found] = await library.search("descale")
    assert [found[key] for key in ("source", "title", "page", "matched")] == [
        "manual.pdf",
        "manual",
        2,
        ["descale"],
    ]
    questions = ("warranty", "toaster", "Bergen", "apprentice", "hidden", "private")
    assert [await library.sources(each) for each in questions] == [
        *(["terms.docx"], ["prices.xlsx"], ["more/stores.csv"], ["jobs.html"], [], [])
    ]


async def test_words_are_found_in_any_script_and_with_any_punctuation(library):
    texts = {
        "b.txt": "The seal KX-2041/b fits the pump.",
        "c.txt": "The seal KX-2041/c fits the pump.",
        "zh.txt": "我们的退货期限是三十天，运费由买家承担。",
        "th.txt": "สามารถคืนสินค้าได้ภายในสามสิบวัน",
        "fr.txt": "La crème brûlée est offerte.",
        "hi.txt": "वापसी तीस दिनों में संभव है",
        "refunds.txt": "Refund",
    }
    for name, text in texts.items():
        library.write(name, text)
    await library.open()
    questions = {
        "KX-2041/b": "b.txt",
        "kx2041c": "c.txt",
        '"seal" AND (KX-2041/b* NOT \0 \' -- %': "b.txt",
        "退货期限": "zh.txt",
        "คืนสินค้า": "th.txt",
        "CREME": "fr.txt",
        "वापसी": "hi.txt",
        "reimbursement": "refunds.txt",
    }
    assert {question: (await library.sources(question))[0] for question in questions} == questions
    assert [await library.search(each) for each in ("", "*", "the", "volcanic eruptions")] == [[]] * 4


async def test_a_filter_applies_before_ranking(library):
    library.write("en/many.csv", "topic,n\n" + "".join(f"delivery times,{n}\n" for n in range(400)))
    library.write(
        "de/one.md", "---\nplans: [pro, team]\nyear: 2024\n---\nOur delivery takes longer in winter."
    )
    await library.open()
    assert set(await library.sources("delivery")) == {"en/many.csv"}
    for filter in ({"folder": "de"}, {"source": ["de/one.md", "x"]}, {"plans": "pro", "year": 2024}):
        assert await library.sources("delivery", filter=filter) == ["de/one.md"]
    for filter in ({"plans": "free"}, {"plans": None}, {"plans": []}, {"folder": "en", "plans": "pro"}):
        assert await library.sources("delivery", filter=filter) == []


async def test_an_upload_is_found_replaced_and_removed(library):
    library.write("faq.md", "Opening hours")
    await library.open()
    assert (await library.upload("returns.md", "Returns take 30 days.")).json()["passages"] == 1
    await library.upload("returns.md", "Returns take 14 days.")
    assert [each["text"] for each in await library.search("returns")] == ["Returns take 14 days."]
    refusals = [
        await library.upload(name, "Text") for name in ("faq.md", "a.pdf", "a.exe", "x" * 1000 + ".md")
    ]
    assert [each.json()["code"] for each in refusals] == ["conflict", "unreadable", "unreadable", "bad_value"]

    await library.open()
    first = await library.call("GET", "documents", limit=1)
    second = await library.call("GET", "documents", limit=1, cursor=first["next"])
    assert [page["items"][0]["source"] for page in (first, second)] == ["returns.md", "faq.md"]
    [summary] = (await library.project.api("GET", "/knowledge")).json()["items"]
    assert (summary["documents"], summary["passages"], summary["problems"]) == (2, 2, [])
    await library.project.api("POST", "/knowledge/new/documents", {"source": "a.pdf", "data": ""})
    assert len((await library.project.api("GET", "/knowledge")).json()["items"]) == 1
    await library.call("DELETE", "documents", source="returns.md")
    assert await library.search("returns") == []
    assert (
        await library.project.api("DELETE", "/knowledge/help/documents", source="faq.md")
    ).status_code == 409
    missing = await library.project.api("POST", "/knowledge/halp/search", {"query": "a"})
    assert 'Did you mean "help"' in missing.json()["error"]


async def test_the_default_model_finds_by_meaning_with_no_set_up(project):
    filler = "The company was founded long ago, and has grown in every year since then. " * 60
    project.write(
        "knowledge/help/returns.md", "# Returns\nSend an item back within 30 days for a full refund."
    )
    project.write("knowledge/help/about.txt", filler + "\n\nDogs and cats are welcome in all of our stores.")
    await project.open()
    await project.api("POST", "/knowledge/help/sync")

    async def search(query):
        return (await project.api("POST", "/knowledge/help/search", {"query": query})).json()["passages"]

    assert (await search("How do I get my money returned?"))[0]["source"] == "returns.md"
    assert (await search("May I bring a pet?"))[0]["text"].endswith("our stores.")
    assert await search("What is the capital of Mongolia?") == []


async def test_a_word_that_was_searched_for_is_found_in_a_later_document(library):
    library.write("many.csv", "part,size\n" + "".join(f"valve{n},{n}\n" for n in range(1000)))
    library.write("a.md", "Gasket zq")
    await library.open()
    assert await library.sources("zq") == ["a.md"]  # The mock's vectors ignore so short a word.
    await library.upload("b.md", "Washer zq")
    assert sorted(await library.sources("zq")) == ["a.md", "b.md"]
