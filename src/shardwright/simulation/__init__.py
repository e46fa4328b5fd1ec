"""Runs a per-device program on devices that NumPy simulates. It knows nothing of partitioning."""
