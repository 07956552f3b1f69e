"""What the function node needs of the engine."""
