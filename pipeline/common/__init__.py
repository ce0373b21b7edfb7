"""What every other package uses: errors, masking, retries, and facts about this machine."""
