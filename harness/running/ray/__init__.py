"""The code that calls Ray: the session, placement, scheduling and the workers."""
