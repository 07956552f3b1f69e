"""The tests of behaviour that a user can see, run again with a cluster as their `project`."""

from tests.engine import test_deploys, test_operators
from tests.engine.test_operators import ledger  # noqa: F401
from tests.nodes import test_agent, test_conversations
from tests.nodes.test_conversations import collecting  # noqa: F401
from tests.server import test_api, test_webhooks

LEFT_OUT = {
    "test_two_operators_at_once_make_one_decision": "Here either may win, as test_sharing.py allows.",
    "test_the_agent_mounts_in_a_fastapi_app": "It expects a run to have ended as soon as it is accepted.",
    "test_schemathesis_finds_no_server_error": "It passes, but takes as long as twenty others.",
}

for module in (test_deploys, test_operators, test_agent, test_conversations, test_api, test_webhooks):
    globals().update(
        (name, test)
        for name, test in vars(module).items()
        if name.startswith("test_") and name not in LEFT_OUT
    )
