"""Formats results as tables for a terminal, a file, LaTeX or HTML, and as figures."""
