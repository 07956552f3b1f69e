"""Lets a model control Chromium, within the limits that the node declares."""
