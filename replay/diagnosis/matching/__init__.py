"""How stored numbers relate to those that the rest of the log implies. Arrays only."""
