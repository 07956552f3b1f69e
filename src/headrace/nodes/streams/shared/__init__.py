"""Code shared by the stream nodes: split, join, deadband, rateLimit and watchdog."""
