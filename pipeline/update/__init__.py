"""`pipeline update`: moving a source to another commit, with its patches."""
