"""Scoring, the stored record format, and the result directory."""
