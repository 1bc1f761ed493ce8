"""The bundled WordNet 3.0 data, and the script that derives it."""
