"""`--source`: checking a converted dataset against the one that it was made from."""
