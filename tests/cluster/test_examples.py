"""Routing by examples, on a cluster."""

# ruff: noqa: F401

from tests.intents.test_routing import (
    test_a_clear_match_needs_no_model_and_the_trace_says_why,
    test_a_negated_request_starts_no_action,
    test_the_answer_to_a_question_is_matched_and_not_what_a_node_emitted,
)
