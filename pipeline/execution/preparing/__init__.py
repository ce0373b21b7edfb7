"""Working out a step's inputs, and putting them into its workspace."""
