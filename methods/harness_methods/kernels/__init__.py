"""Compiled loops that need no torch."""
