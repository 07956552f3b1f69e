"""The tests of behaviour that a user can see, run again with a cluster as their `project`.

With HEADRACE_TEST_ALL=1 more of them are, which takes some minutes longer.
"""

import os
from importlib import import_module

from tests.engine.test_operators import ledger  # noqa: F401
from tests.nodes.test_conversations import collecting  # noqa: F401
from tests.server.test_signatures import clock, receiving  # noqa: F401
from tests.server.test_streams import speaking  # noqa: F401

USUAL = [
    "engine.test_deploys",
    "engine.test_operators",
    "nodes.test_conversations",
    "server.test_streams",
    "server.test_webhooks",
]
MORE = [
    "llm.test_input_limits",
    "llm.test_retries",
    "engine.test_routing",
    "nodes.test_agent",
    "nodes.test_composition",
    "nodes.test_for_each",
    "nodes.test_long_memory",
    "server.test_api",
    "server.test_signatures",
]
LEFT_OUT = {
    "test_two_operators_at_once_make_one_decision": "Here either may win, as test_sharing.py allows.",
    "test_the_agent_mounts_in_a_fastapi_app": "It expects a run to have ended as soon as it is accepted.",
    "test_10000_items_take_linear_storage_and_let_other_runs_through": "It looks inside the engine.",
}

for module in USUAL + (MORE if os.environ.get("HEADRACE_TEST_ALL") else []):
    members = vars(import_module(f"tests.{module}")).items()
    globals().update(
        (name, test) for name, test in members if name.startswith("test_") and name not in LEFT_OUT
    )
