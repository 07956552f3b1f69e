"""Limits on a value, held wherever it leaves for the world."""
