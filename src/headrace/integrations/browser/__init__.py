"""Drives Chromium for a model, inside declared limits."""
