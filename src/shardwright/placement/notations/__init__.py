"""Other systems' ways to write a sharding. Each converts to and from ours, or says why not."""
