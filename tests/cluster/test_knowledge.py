"""The tests of knowledge, run again on PostgreSQL with pgvector."""

# ruff: noqa: F401, F811

import asyncio
import shutil

import pytest

from headrace.doctor.examination import examine
from headrace.knowledge.service import Knowledge
from tests.cluster.services import Pgvector
from tests.knowledge.conftest import embeddings, library
from tests.knowledge.test_nodes import (
    test_a_customer_who_is_erased_during_indexing_stays_erased,
    test_a_customers_documents_are_theirs_alone_and_go_with_them,
    test_a_flow_adds_files_at_once_for_everyone,
)
from tests.knowledge.test_search import (
    test_a_filter_applies_before_ranking,
    test_an_upload_is_found_replaced_and_removed,
    test_words_are_found_in_any_script_and_with_any_punctuation,
)
from tests.knowledge.test_sync import (
    test_another_model_gets_another_index,
    test_only_what_changed_is_embedded_again,
)


@pytest.fixture(scope="module")
def postgres():
    with Pgvector() as service:
        yield service


async def test_servers_share_one_index_and_one_without_the_folder_keeps_it(library):
    for n in range(20):
        library.write(f"{n}.md", f"Gasket number {n}")
    await library.project.open()
    other = (await library.project.join()).engine.service(Knowledge)
    await asyncio.gather(library.sync(), other.sync("help"))
    assert (await examine(library.project.root, ["database"])).count("ok") == 2
    index = (await other.collection("help")).index
    assert (await index.row()).passages == 20
    assert await index.read("SELECT MAX(passages) FROM {t}_counts") == [(20,)]
    shutil.move(library.folder, library.project.root / "elsewhere")
    assert "lacks the folder" in (await other.sync("help"))["problems"][0]
    assert len(await library.search("gasket", limit=50)) == 20


async def test_a_database_that_refuses_pgvector_says_what_to_do(library, postgres):
    postgres.query("CREATE ROLE plain LOGIN PASSWORD 'plain'; GRANT ALL ON SCHEMA public TO plain")
    library.project.cluster["database"] = f"postgresql://plain:plain@127.0.0.1:{postgres.port}/postgres"
    library.configure()
    library.write("a.md", "Gasket")
    assert (await examine(library.project.root, ["database"])).count("warning") == 1
    await library.project.open()
    refusal = await library.project.api("POST", "/knowledge/help/search", {"query": "gasket"})
    assert "CREATE EXTENSION vector" in refusal.json()["error"]
