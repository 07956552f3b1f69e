"""The tests of what all channels share, run again with a cluster as their `project`."""

import asyncio

import pytest

from tests.channels import test_kills, test_outbox, test_permissions, test_staff, test_turns
from tests.channels.relay import relay  # noqa: F401
from tests.channels.test_staff import shop  # noqa: F401

for module in (test_outbox, test_permissions, test_staff, test_turns):
    globals().update((name, test) for name, test in vars(module).items() if name.startswith("test_"))


@pytest.mark.timeout(300 + 30 * test_kills.KILLS)
async def test_every_message_is_answered_once_through_kills_of_workers_and_servers(project, mock):
    project.cluster |= {"serversWork": False, "failover": 3}

    async def start():
        return [await project.serve(), *await asyncio.gather(project.work(), project.work())]

    await test_kills.chat_through_kills(project, mock, start, socket=False)
