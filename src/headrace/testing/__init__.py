"""Scenario tests, which run flows on the real engine with their effects stubbed."""

from headrace.testing.files import Scenario, scenarios

__all__ = ["Scenario", "scenarios"]
