"""What is kept on disk: files by content, cached results, run folders, archives and locks."""
