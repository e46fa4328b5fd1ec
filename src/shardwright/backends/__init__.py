"""The only writers and runners of plans."""
