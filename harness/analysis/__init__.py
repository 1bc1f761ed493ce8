"""Pure functions from records to scores, rankings and significance tests."""
