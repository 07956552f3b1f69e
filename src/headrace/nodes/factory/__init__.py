"""Nodes for machines on MQTT."""
