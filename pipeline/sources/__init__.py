"""Where files come from: the project, upstream repositories, patch series and downloads."""
