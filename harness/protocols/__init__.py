"""Converts options to tasks: protocol files, method selection, seed entities and queries."""
