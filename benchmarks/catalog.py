"""Every scenario, in the order that they run."""

from benchmarks.compared.agent_turn import agent_turn
from benchmarks.compared.chain import chain
from benchmarks.compared.chat_turn import chat_turn
from benchmarks.compared.faults import crash, crash_in_action, crowded_conversation
from benchmarks.compared.long_conversation import long_conversation
from benchmarks.compared.model_calls import model_calls
from benchmarks.compared.mqtt import mqtt
from benchmarks.compared.start_up import start_up
from benchmarks.compared.webhook import webhook
from benchmarks.knowledge.routing import few_intents, many_intents
from benchmarks.knowledge.search import many_passages, search_quality, search_speed
from benchmarks.wide.cluster import cluster
from benchmarks.wide.large_values import flow_context, large_batch, large_body, many_topics
from benchmarks.wide.many_runs import many_runs
from benchmarks.wide.models import long_history, many_tools, providers, streaming
from benchmarks.wide.projects import command_line, large_project
from benchmarks.wide.prompt_cache import prompt_cache
from benchmarks.wide.traffic import slow_neighbour, steady_load
from benchmarks.wide.waiting import waiting_conversations
from benchmarks.wide.widgets import open_widgets

GROUPS = {
    "compared": [
        webhook,
        agent_turn,
        chat_turn,
        chain,
        mqtt,
        start_up,
        long_conversation,
        model_calls,
        crash,
        crash_in_action,
        crowded_conversation,
    ],
    "knowledge": [search_quality, search_speed, many_passages],
    "routing": [many_intents, few_intents],
    "wide": [
        streaming,
        providers,
        many_tools,
        long_history,
        large_body,
        large_batch,
        many_topics,
        flow_context,
        large_project,
        command_line,
        many_runs,
        waiting_conversations,
        open_widgets,
        slow_neighbour,
        steady_load,
        cluster,
    ],
    "data": [prompt_cache],
}
SCENARIOS = {scenario.name: scenario for group in GROUPS.values() for scenario in group}
