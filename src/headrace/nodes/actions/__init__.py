"""Nodes that act on external systems, each through an effect."""
