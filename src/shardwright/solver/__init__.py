"""Choices with pairwise costs under a memory limit. It knows no tensors."""
