"""Fleet status and Prometheus metrics."""
