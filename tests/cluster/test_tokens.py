from tests.security.test_tokens import BEARER, TOKEN, chain, login, request
from tests.security.test_tokens import issuer as issuer


async def test_a_token_that_one_process_fetched_is_sent_by_another(project, issuer, site):
    flow = chain(
        login(issuer), {"type": "approval", "name": "gate"}, request("use", site.url, headers=BEARER)
    )
    run = await (await project.open(flow)).invoke("start")
    project.configure(serversWork=False)
    agent = await project.open()
    await project.work()
    await agent.decide((await project.api("GET", "/approvals")).json()["items"][0]["id"], True)
    assert (await agent.result(run.id)).status == "completed"
    assert site.received[0].headers["authorization"] == f"Bearer {TOKEN}"
