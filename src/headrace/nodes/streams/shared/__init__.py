"""What the nodes share that work across messages: split, join, deadband, rateLimit and watchdog."""
