"""Nodes that decide when and where a run continues."""
