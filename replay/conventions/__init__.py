"""What the columns mean, and how they become an `Episode`."""
