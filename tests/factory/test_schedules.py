from datetime import datetime
from itertools import pairwise

import pytest

from headrace.testing.clock import ManualClock


def flow(settings, duration=0):
    return f"""
    nodes:
      - {{type: scheduleTrigger, name: tick, {settings}}}
      - {{type: delay, name: work, duration: {duration}}}
    edges: [{{source: tick, target: work}}]
    """


def ticks(bench):
    return [result.output["timestamp"] for result in bench.ended]


def set_clock(bench, moment):
    bench.clock = ManualClock(datetime.fromisoformat(moment).timestamp())


@pytest.mark.parametrize("start", ["2026-03-29T00:50Z", "2026-10-25T00:50Z"])
async def test_an_every_minute_job_keeps_its_pace_across_a_clock_change(bench, start):
    set_clock(bench, start)
    await bench.open(flow('cronExpression: "* * * * *", timezone: Europe/Berlin'))
    await bench.wait(80 * 60)
    times = list(map(datetime.fromisoformat, ticks(bench)))
    assert [(later - earlier).total_seconds() for earlier, later in pairwise(times)] == [60] * 79


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2026-03-28T00:00Z", ["03-28T01:30", "03-29T01:00", "03-30T00:30"]),
        ("2026-10-24T00:00Z", ["10-24T00:30", "10-25T00:30", "10-26T01:30"]),
    ],
)
async def test_a_job_at_half_past_two_runs_once_each_day(bench, start, expected):
    set_clock(bench, start)
    await bench.open(flow('cronExpression: "30 2 * * *", timezone: europe/berlin'))
    await bench.wait(50 * 3600)
    assert [tick[5:16] for tick in ticks(bench)] == expected


async def test_a_restart_in_the_repeated_hour_does_not_run_the_job_twice(bench):
    set_clock(bench, "2026-10-25T00:20Z")
    await bench.open(flow('cronExpression: "30 2 * * *", timezone: Europe/Berlin'))
    await bench.open(down_for=50 * 60)
    await bench.wait(2 * 3600)
    assert len(bench.ended) == 1


@pytest.mark.parametrize("settings", ["every: 1m", 'cronExpression: "* * * * *", overlap: queue'])
async def test_ten_missed_ticks_become_one_run(bench, settings):
    await bench.open(flow(settings))
    await bench.open(down_for=630)
    await bench.wait(29)
    assert len(bench.ended) == 1
    await bench.wait(2)
    assert len(bench.ended) == 2


async def test_restarts_and_deploys_do_not_put_a_tick_off(bench):
    await bench.open(flow("every: 1m, input: {job: 7}"))
    await bench.open(down_for=25)
    await bench.wait(25)
    await bench.agent.deploy()
    await bench.wait(10)
    assert [result.output["input"] for result in bench.ended] == [{"job": 7}]


async def test_a_changed_schedule_starts_afresh(bench):
    await bench.open(flow("every: 1m"))
    await bench.open(flow("every: 1h"), down_for=600)
    await bench.wait(3599)
    assert not bench.ended


@pytest.mark.parametrize(("overlap", "seconds"), [("skip", ["10", "40"]), ("queue", ["10", "20", "30"])])
async def test_runs_never_overlap(bench, overlap, seconds):
    await bench.open(flow(f"every: 10s, overlap: {overlap}", duration=25))
    await bench.wait(21)
    await bench.open()
    await bench.wait(65)
    assert [tick[17:19] for tick in ticks(bench)] == seconds


async def test_runs_overlap_if_allowed(bench):
    await bench.open(flow("every: 10s, overlap: allow", duration=25))
    await bench.wait(56)
    assert [tick[17:19] for tick in ticks(bench)] == ["10", "20", "30"]


async def test_a_date_fires_once_even_if_it_was_missed(bench):
    set_clock(bench, "2030-01-31T06:00Z")
    await bench.open(flow("once: 2030-01-31 08:00, timezone: Europe/Berlin"))
    await bench.open(down_for=7200)
    assert ticks(bench) == ["2030-01-31T07:00:00.000Z"]
    await bench.open(down_for=7200)
    assert not bench.ended


async def test_once_true_fires_at_each_start_but_not_when_another_flow_is_deployed(bench, project):
    await bench.open(flow("once: true"))
    project.flow("nodes: [{type: trigger, name: other}]", "other")
    await bench.agent.deploy()
    await bench.wait(5)
    assert len(bench.ended) == 1
    await bench.open()
    assert len(bench.ended) == 1


async def test_the_other_spelling_with_seconds(bench):
    await bench.open(
        'nodes: [{type: trigger, triggerType: schedule, name: t, cronExpression: "*/5 * * * * *"}]'
    )
    await bench.wait(20)
    assert len(bench.ended) == 4


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('cronExpression: "61 * * * *"', "bad minute"),
        ('cronExpression: "0 0 30 2 *"', "is not a cron expression"),
        ('cronExpression: "@daily", timezone: Europe/Berln', 'Did you mean "Europe/Berlin"'),
        ("every: 1m, timezone: ../../etc", "no time zone"),
        ('cronExpression: "@daily", every: 1m', "give one of"),
        ("input: 1", "give one of"),
        ("every: 0", "every"),
        ("once: soon", "neither true nor a time"),
    ],
)
def test_a_wrong_schedule_is_a_check_error(project, settings, expected):
    project.flow(flow(settings))
    assert expected in project.problems()[0]


@pytest.mark.parametrize(("set_back", "ticks"), [(600, 0), (365 * 86400, 5)])
async def test_a_cron_job_follows_a_corrected_clock_but_repeats_no_recent_tick(bench, set_back, ticks):
    await bench.open(flow('cronExpression: "* * * * *"'))
    await bench.wait(130)
    await bench.open(down_for=-set_back)
    await bench.wait(300)
    assert len(bench.ended) == ticks


async def test_the_run_at_the_start_can_come_later_and_a_deploy_does_not_hurry_it(bench, project):
    await bench.open(flow("once: true, initialDelay: 10s, every: 3s"))
    await bench.wait(5)
    project.flow("nodes: [{type: trigger, name: other}]", "other")
    await bench.agent.deploy()
    await bench.wait(4.9)
    assert not bench.ended
    await bench.wait(6.2)
    assert [tick[-7:-5] for tick in ticks(bench)] == ["10", "13", "16"]
