"""Converts text to a graph: sentences, tokens, entity mentions and their context patterns."""
