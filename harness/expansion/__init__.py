"""`harness expand`: grows a reviewable lexicon from a corpus and seed entities."""
