"""Nodes that work across messages."""
