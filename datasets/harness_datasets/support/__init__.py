"""Infrastructure that is independent of entities: the cache, downloads, hashes, errors and the terminal."""
