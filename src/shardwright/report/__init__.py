"""Shows plans and hardware. It decides nothing."""
