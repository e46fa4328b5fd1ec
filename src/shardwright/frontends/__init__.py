"""The only readers of programs. Each gives a `Program` in normal form."""
