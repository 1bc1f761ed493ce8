"""Child processes, and the set-up of a process that runs trials."""
