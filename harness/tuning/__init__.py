"""Hyperparameter search with Ray Tune, scored on the development half of the gold labels."""
