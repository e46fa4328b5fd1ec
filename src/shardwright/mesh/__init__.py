"""The mesh level: which devices hold which piece of each tensor."""
