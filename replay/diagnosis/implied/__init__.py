"""The values that the log implies for each stored column, by backend."""
