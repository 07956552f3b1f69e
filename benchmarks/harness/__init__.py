"""What every scenario stands on: processes, contenders, load, and the mock model."""
