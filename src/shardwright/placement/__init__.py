"""The values that a plan is made of, and their text forms."""
