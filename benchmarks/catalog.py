"""Every scenario, in the order that they run."""

from benchmarks.compared.agent_turn import agent_turn
from benchmarks.compared.long_conversation import long_conversation
from benchmarks.compared.webhook import webhook

GROUPS = {
    "compared": [webhook, agent_turn, long_conversation],
}
SCENARIOS = {scenario.name: scenario for group in GROUPS.values() for scenario in group}
