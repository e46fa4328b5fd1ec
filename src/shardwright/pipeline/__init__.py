"""The run through the levels, and the `Plan` that it gives."""
