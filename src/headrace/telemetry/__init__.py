"""What an operator watches: logs, Prometheus metrics and OpenTelemetry spans."""
