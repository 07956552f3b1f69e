"""Measures Headrace beside Node-RED and LangGraph. docs/performance.md gives the method."""
