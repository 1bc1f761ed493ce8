"""Feature vectors for a graph's nodes: from word vectors, from the graph itself, or from language models."""
