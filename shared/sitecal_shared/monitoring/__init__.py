"""Prometheus metrics, the gRPC health service and structured logs."""
