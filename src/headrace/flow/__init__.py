"""What a flow is: its settings, how its files are read and checked, and the graph they compile to."""
