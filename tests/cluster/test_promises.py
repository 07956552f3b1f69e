"""The tests of what Headrace promises, run again with a cluster as their `project`."""

import asyncio
from importlib import import_module

from aiohttp import web

from tests.processes import until
from tests.promises.shop import paid, settled
from tests.promises.test_customers import shop  # noqa: F401
from tests.promises.test_overload import Held, posting, start
from tests.promises.test_replies import replying  # noqa: F401
from tests.promises.test_unknown_outcomes import paying_after_the_agent  # noqa: F401
from tests.promises.test_upgrade import upgraded  # noqa: F401

MODULES = [
    "callers",
    "customers",
    "everything_at_once",
    "guarded_actions",
    "overload",
    "renames",
    "replies",
    "restore",
    "unknown_outcomes",
    "upgrade",
]
LEFT_OUT = {
    "test_a_flow_or_customer_at_its_limit_leaves_room_for_the_others": "Runs wait in PostgreSQL. See below.",
    "test_a_refused_input_is_freed_at_once": "Runs wait in PostgreSQL, so none is refused.",
    "test_stored_runs_come_back_only_as_memory_allows": "A worker's concurrency is that bound.",
    "test_a_backup_that_is_copied_into_place_is_recognised_and_cancel_starts_nothing": "It copies SQLite's file.",
    "test_the_command_keeps_the_keys_that_were_used_since_the_backup": "It restores SQLite's file.",
    "test_a_restore_does_not_bring_back_a_customer_who_was_erased_since": "It restores SQLite's file.",
    "test_lost_or_damaged_data_is_never_taken_for_a_new_project": "It damages SQLite's file.",
    "test_the_fair_semaphore_keeps_its_bound_and_each_groups_order": "It needs no project.",
    "test_a_run_that_ends_at_once_keeps_its_input": "Here no run ends at once.",
}

for module in MODULES:
    members = vars(import_module(f"tests.promises.test_{module}")).items()
    globals().update(
        (name, test) for name, test in members if name.startswith("test_") and name not in LEFT_OUT
    )


async def test_one_flows_backlog_does_not_keep_the_workers_from_another(project, site):
    site.answer = held = Held()
    project.configure(concurrency=4)
    project.flow(posting(site, "other"), "other")
    await project.open(posting(site))
    for order in range(60):
        await start(project, "go", order)
    await start(project, "other", "urgent")
    site.answer = lambda request: asyncio.sleep(0.3, web.Response())
    held.release()
    await settled(project)
    assert paid(site).index("urgent") < 40


async def test_a_flow_that_fills_the_singleton_is_refused_and_another_is_not(project, site, monkeypatch):
    monkeypatch.setattr("headrace.common.limits.ACTIVE_RUNS", 10)
    with_a_timer = "nodes:\n          - {type: scheduleTrigger, name: tick, every: 100d}"
    site.answer = Held()
    project.flow(posting(site, "other").replace("nodes:", with_a_timer), "other")
    await project.open(posting(site).replace("nodes:", with_a_timer))

    async def is_refused():
        return (await start(project, "go", "x")).status_code == 429

    await until(is_refused)
    assert (await start(project, "other", "urgent")).is_success
    await until(lambda: "urgent" in paid(site))
