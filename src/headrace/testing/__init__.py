"""Runs flows without touching the world: scenario tests, and shadow mode."""
