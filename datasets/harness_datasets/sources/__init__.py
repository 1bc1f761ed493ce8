"""One module per kind of dataset: each turns its files into a `Dataset`."""
