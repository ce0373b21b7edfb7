"""Coverage: measuring it in test processes, merging it, and showing it."""
