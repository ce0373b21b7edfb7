"""What a run leaves for others: its record, its bundle and its exports."""
