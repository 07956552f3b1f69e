"""Connects the function node's scripts to the engine."""
