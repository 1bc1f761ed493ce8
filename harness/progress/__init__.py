"""Progress output of a run or a search: a live view on a terminal, or plain lines."""
