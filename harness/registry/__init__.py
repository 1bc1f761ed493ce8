"""Discovers methods and plugins, resolves their configs, and hashes and serializes their code."""
