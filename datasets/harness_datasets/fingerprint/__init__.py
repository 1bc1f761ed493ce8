"""Code fingerprints: hashes of everything that a function can reach."""
