"""Reads YAML files into validated settings, and holds the settings of headrace.yaml."""
