"""Headrace alone, at sizes that look for slow corners."""
