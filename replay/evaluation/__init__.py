"""Rolling a user's policy out from a dataset's recorded starts."""
