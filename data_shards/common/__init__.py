"""Plumbing that every part shares: errors, atomic files, progress, seeds and plug-ins."""
