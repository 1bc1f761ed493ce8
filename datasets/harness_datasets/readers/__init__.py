"""Readers of user-supplied files. Invalid input raises an InputError that names the file, line and cause."""
