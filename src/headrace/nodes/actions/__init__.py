"""Nodes that act on the world, each through an effect."""
