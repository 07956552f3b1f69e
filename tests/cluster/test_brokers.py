"""In a cluster, one worker holds the brokers, and every server can tell how they are doing."""

from headrace.integrations.mqtt import load
from headrace.integrations.mqtt.status import broker_faults
from tests.factory.test_backlog import HOLD, burst, held, status_has
from tests.factory.test_health import FLOW, faults_are
from tests.processes import until


async def test_a_server_that_runs_no_flows_knows_the_brokers_health(project, mosquitto):
    project.cluster["serversWork"] = False
    project.settings(mosquitto.settings)
    agent = await project.open(FLOW)
    assert await broker_faults(agent.engine) == ['Broker "default": No worker has reported on it within 3 s.']
    await project.join(serversWork=True)
    await faults_are(project, [])
    await mosquitto.kill()
    await faults_are(project, ['Broker "default": Nothing is listening at its address.'])


async def test_the_next_worker_goes_on_with_the_backlog(project, mosquitto, monkeypatch):
    monkeypatch.setattr(load, "RUNS_AT_ONCE", 5)
    project.settings(mosquitto.settings)
    project.tools(HOLD)
    await project.open(held())
    await status_has(project, healthy=True)
    await burst(mosquitto, "t/slow", 50)

    async def count(sql):
        return (await project.agent.database.fetch(f"SELECT COUNT(*) FROM {sql}"))[0][0]

    async def is_stored():
        return await count("files") == 45

    async def has_run():
        return await count("runs WHERE status = 'completed'") >= 50 and not await count("files")

    await until(is_stored)
    await project.crash()
    monkeypatch.setenv("GO_ON", "yes")
    await until(has_run, 60)
    assert await count("runs") == 50
