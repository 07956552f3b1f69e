"""After a restore, nothing that may have acted since the copy moves without a person."""

import asyncio
import shutil
import time

import pytest
from aiohttp import web

from headrace.engine.clock import Clock
from headrace.operations import retention
from tests.processes import until
from tests.promises.shop import back_up, paid, restore, runs, settled, stored_bytes


def paying(site, more=""):
    return f"""
        nodes:
          - {{type: trigger, name: go}}
          - {{type: httpRequest, name: look, url: "{site.url}/look"}}
          - {{type: httpRequest, name: pay, method: POST, url: "{site.url}", body: {{order: "{{{{go}}}}"}}, {more}}}
        edges: [{{source: go, target: look}}, {{source: look, target: pay}}]
    """


def payments(site):
    site.received[:] = [arrival for arrival in site.received if arrival.method == "POST"]
    return paid(site)


async def backup_of_four_runs_that_then_pay(project, site):
    may_answer = asyncio.Event()

    async def answer(request):
        await may_answer.wait()
        return web.Response()

    site.answer = answer
    await project.open(paying(site))
    for order in "ABCD":
        await project.api("POST", "/runs", {"trigger": "go", "input": order, "sessionId": "ann"}, wait=False)
    file = await back_up(project)
    may_answer.set()
    await settled(project, 4)
    assert payments(site) == [*"ABCD"]
    return file


async def test_restored_runs_ask_before_they_act_and_new_ones_do_not(project, site):
    await restore(project, await backup_of_four_runs_that_then_pay(project, site))
    agent = await project.open()
    assert (await agent.invoke("go", "E")).status == "completed"
    for happened in (True, True, False, True):
        [run] = await until(lambda: runs(project, status="uncertain"))
        await agent.resolve(run["id"], happened)
        await agent.result(run["id"])
    assert {run["status"] for run in await settled(project)} == {"completed"}
    assert payments(site) == [*"ABCDEC"]


@pytest.mark.slow
async def test_a_backup_that_is_copied_into_place_is_recognised_and_cancel_starts_nothing(project, site):
    file = await backup_of_four_runs_that_then_pay(project, site)
    oldest = (await runs(project))[0]["id"]
    await project.close()
    shutil.copy(file, project.root / ".headrace/headrace.db")
    site.received.clear()
    assert (await project.command("runs", "cancel", oldest)).out == "cancelled\n"
    assert site.received == []
    await project.open()
    await until(lambda: runs(project, status="uncertain"))
    assert payments(site) == []


@pytest.mark.slow
async def test_the_command_keeps_the_keys_that_were_used_since_the_backup(project, site):
    agent = await project.open(paying(site, 'onceKey: "{{go}}"'))
    assert (await project.close(), (await project.command("backup", "copy.db")).code) == (None, 0)
    agent = await project.open()
    await agent.invoke("go", "A", idempotency_key="first")
    assert "already using" in (await project.command("restore", "copy.db")).err
    await project.close()
    restored = await project.command("restore", "copy.db")
    assert "copy.db.replaced-" in restored.out, restored.err

    agent = await project.open()
    assert await runs(project) == []
    await agent.invoke("go", "A")
    with pytest.raises(Exception, match="handled already"):
        await agent.invoke("go", "B", idempotency_key="first")
    assert payments(site) == ["A"]


@pytest.mark.slow
async def test_lost_or_damaged_data_is_never_taken_for_a_new_project(project, site):
    project.flow(paying(site))
    assert "nothing to back up" in (await project.command("backup", "none.db")).err
    assert not (project.root / "none.db").exists()
    await project.command("run", "go")
    await project.command("backup", "whole.db")
    whole = (project.root / "whole.db").read_bytes()
    for name, content in {
        "empty.db": b"",
        "cut.db": whole[: len(whole) // 2],
        "text.db": b"Hello" * 99,
    }.items():
        (project.root / name).write_bytes(content)
        assert name in (await project.command("restore", name)).err

    for content, command in (
        (b"\n", ["runs"]),
        (b"", ["serve", "--port", "0"]),
        (b"", ["backup", "again.db"]),
    ):
        (project.root / ".headrace/headrace.db").write_bytes(content)
        assert "its data has been lost" in (await project.command(*command)).err
    assert (await project.command("restore", "whole.db")).code == 0
    assert len((await project.command("runs", "--json")).json["items"]) == 1


async def test_one_start_with_a_wrong_clock_removes_nothing_and_misdates_nothing_later(
    project, site, monkeypatch
):
    agent = await project.open(paying(site))
    first = await agent.invoke("go", "A", idempotency_key="first")
    swept, sweep = [], retention.sweep

    async def sweep_and_tell(*arguments):
        swept.append(await sweep(*arguments))

    with monkeypatch.context() as wrong:
        now, now_ns = time.time, time.time_ns
        wrong.setattr(Clock, "now", staticmethod(lambda: now() + 60 * 86400))
        wrong.setattr(time, "time_ns", lambda: now_ns() + 60 * 86400 * 10**9)
        wrong.setattr(retention, "sweep", sweep_and_tell)
        await (await project.open()).invoke("go", "B")
        await until(lambda: swept)
        await project.close()
    agent = await project.open()
    assert (await agent.invoke("go", "A", idempotency_key="first")).id == first.id
    later = await agent.trace((await agent.invoke("go", "C")).id)
    assert later["startedAt"] < (await runs(project))[-1]["startedAt"] and payments(site) == [*"ABC"]


async def test_after_a_long_pause_old_runs_go_as_the_server_keeps_running(project, site):
    agent = await project.open(paying(site))
    await agent.invoke("go", "A")
    later = time.time() + 60 * 86400
    times = [await retention.trusted_time(agent.database, later, 86400) for _ in range(4)]
    assert times[0] < later - 30 * 86400 and times[-1] == later


async def test_a_restore_does_not_bring_back_a_customer_who_was_erased_since(project, site):
    agent = await project.open(paying(site))
    for customer, order in (("bob", "forgotten"), ("ann", "zebra")):
        await agent.invoke("go", order, customer=customer)
    await agent.customers.erase("bob")
    await agent.invoke("go", "otter", customer="bob")
    file = await back_up(project)
    await agent.customers.erase("ann")
    await restore(project, file, after_losing_the_disk=False)
    await project.open()
    stored = await stored_bytes(project)
    assert (b"zebra" in stored, b"otter" in stored) == (False, True)


async def test_a_conversation_that_waited_in_the_backup_asks_before_it_acts_again(project, site):
    agent = await project.open(f"""
        nodes:
          - {{type: trigger, name: go}}
          - {{type: say, name: ask, text: Which account, humanInTheLoop: true}}
          - {{type: httpRequest, name: pay, method: POST, url: "{site.url}", body: {{order: "{{{{input}}}}"}}}}
        edges: [{{source: go, target: ask}}, {{source: ask, target: pay}}]
    """)
    await agent.invoke("go", "A refund, please", session_id="ann")
    file = await back_up(project)
    await agent.invoke("go", "Mine", session_id="ann")
    await restore(project, file)
    agent = await project.open()
    assert ((await agent.invoke("go", "Thanks", session_id="ann")).status, paid(site)) == (
        "uncertain",
        ["Mine"],
    )
    for message in ("A refund, please", "Ours"):
        await agent.invoke("go", message, session_id="bob")
    assert paid(site) == ["Mine", "Ours"]
