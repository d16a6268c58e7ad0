"""What the rest of the log implies for each stored column."""
