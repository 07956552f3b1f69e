"""The doctor tries a cluster's database and Temporal, and migrates nothing."""

from headrace.doctor.examination import examine
from headrace.store.postgres import Postgres
from tests.ports import free_port


async def findings(project):
    report = await examine(project.root, ["cluster"])
    return {result.name: (result.findings[0].status, result.findings[0].message) for result in report.results}


async def test_a_new_cluster_passes_and_stays_empty_and_newer_data_does_not(project):
    assert [status for status, _ in (await findings(project)).values()] == ["ok", "ok"]
    database = Postgres(project.cluster["database"], 2)
    await database.open()
    assert await database.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    await database.transact([("CREATE TABLE migrations AS SELECT 999 AS version", ())])
    await database.close()
    assert "Upgrade Headrace" in (await findings(project))["database"][1]


async def test_an_absent_database_and_a_wrong_namespace_are_both_reported(project, temporal):
    project.configure(
        database=f"postgresql://user:a-long-password@127.0.0.1:{free_port()}/shop",
        temporal={"address": temporal.address, "namespace": "absent"},
    )
    found = await findings(project)
    assert [status for status, _ in found.values()] == ["fault", "fault"]
    assert "absent" in found["temporal"][1]
    assert "a-long-password" not in str(found)


async def test_knowledge_needs_pgvector(project, postgres):
    project.write("knowledge/help/a.md", "Gasket")
    postgres.query("CREATE ROLE patient LOGIN PASSWORD 'its-password'; GRANT ALL ON SCHEMA public TO patient")
    project.configure(database=f"postgresql://patient:its-password@127.0.0.1:{postgres.port}/postgres")
    [result] = (await examine(project.root, ["database"])).results
    assert [(each.check, each.status == "ok") for each in result.findings] == [
        ("connection", True),
        ("pgvector", False),
    ]
