"""A user's raw text: its tokens, its candidate spans, and a vector for each token."""
