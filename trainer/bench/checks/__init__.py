"""Proving a device: each kind of work against the CPU's results, and then its speed."""
