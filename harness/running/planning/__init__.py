"""From options to the trials that are missing from a result directory."""
