"""Runs flows: one loop over steps, one door for effects, and a journal that makes both durable."""
