"""One trial: how it runs, streams its picks, fails and is stored."""
