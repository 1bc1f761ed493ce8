"""Graphs, tasks, readers and features. Import from the submodules: this one stays empty to load fast."""
