"""Enforces a guard's limits at every effect that sends its value."""
