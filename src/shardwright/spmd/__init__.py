"""The per-device program of a placement, and what it costs. Nothing here makes a choice."""
