"""In a cluster, one worker holds the channels, and staff can use any server."""

from aiohttp import web

from tests.channels.relay import relay  # noqa: F401
from tests.channels.test_operating import (  # noqa: F401
    DESK,
    hand_over,
    items,
    leave_unsent,
    test_a_channels_fault_is_reported_and_leaves_the_server_in_service,
    test_a_customers_file_is_only_ever_a_download,
    test_an_export_holds_notifications_about_the_customer_and_not_who_got_them,
    test_export_and_erasure_cover_messages_the_outbox_and_hand_overs,
    test_messages_that_did_not_go_out_are_sent_again_or_dismissed,
    test_staff_write_once_and_hand_back_once,
    test_the_customers_of_a_group_are_kept_apart,
)
from tests.conftest import Workspace
from tests.processes import until


async def test_the_api_answers_while_no_worker_does(project, relay):  # noqa: F811
    project.cluster["serversWork"] = False
    relay.configure()
    await project.open(DESK)
    [chat, _] = await items(project, "/channels")
    assert (chat["healthy"], chat["error"]) == (False, "No worker has reported on it within 3 s.")


async def test_a_moved_project_sends_what_was_queued_and_keeps_its_hand_overs(project, relay, site):  # noqa: F811
    Workspace.settings(
        project, f'channels: {{chat: {{kind: relay, url: "{site.url}", token: the token of the relay}}}}'
    )
    agent = await project.open(DESK)
    await leave_unsent(project, relay)
    handover = await hand_over(project, relay)
    relay.refuse = lambda message: web.Response(status=429, headers={"retry-after": "600"})
    await relay.write("later", sender="2")
    await until(lambda: agent.messages("chat/2"))
    await until(lambda: b"later" in site.received[-1].body)
    await project.close()

    relay.configure()
    relay.refuse = lambda message: None
    assert (await project.command("move")).code == 0
    agent = await project.open()
    assert await relay.heard(1, "2") == ["You said later"]
    assert len(await agent.outbox()) == 2
    await agent.hand_back(handover["id"], note="moved")
    assert (await relay.heard(2))[-1] == "Back: moved"
