"""Test runs of drafts. They use flow ids of their own, and so share no session, history or variable with real runs."""

import re
from copy import deepcopy
from pathlib import PurePosixPath

from headrace.authoring.renaming import mappings_in, name_of, redirect_jumps
from headrace.authoring.rewriting import rewrite
from headrace.flow.graph import TEST_RUN_SUFFIX, Graph, Sources
from headrace.flow.node import AnyNode


def test_flow_id(node: AnyNode) -> str:
    return f"{node.flow.id}{TEST_RUN_SUFFIX}/{node.name}"


def test_run_sources(graph: Graph) -> Sources:
    """The same flows, each in a file whose stem has the suffix."""
    targets = {node.id: test_flow_id(node) for node in graph.nodes.values()}
    sources = {playbook.file: graph.sources[playbook.file] for playbook in graph.playbooks}
    for flow in graph.flows.values():
        data = deepcopy(flow.document.data)
        redirect_jumps(data, targets)
        for node in mappings_in(data, "nodes"):
            if (called := re.sub(r"\.ya?ml$", "", name_of(node, "flow"))) in graph.flows:
                node["flow"] = called + TEST_RUN_SUFFIX
        file = PurePosixPath(flow.file).with_stem(flow.id + TEST_RUN_SUFFIX)
        sources[str(file)] = rewrite(graph.sources[flow.file], flow.document.data, data, flow.file)
    return sources
