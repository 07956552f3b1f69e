"""Runs flows: a loop over steps, a middleware chain for effects, and a journal that makes both durable."""
