"""Types and small tools that every other package uses. It imports none of them."""
