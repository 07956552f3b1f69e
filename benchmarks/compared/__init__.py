"""The workloads that Headrace and its peers run side by side."""
