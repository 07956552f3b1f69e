"""Plays flows on real Node-RED and on Headrace, and compares what their debug nodes show."""
