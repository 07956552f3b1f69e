"""Scenario tests, which run flows on the real engine without touching the world."""

from headrace.testing.files import Scenario, scenarios

__all__ = ["Scenario", "scenarios"]
