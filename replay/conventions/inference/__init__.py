"""What the columns of an unknown robot mean. A name proposes, and the numbers decide."""
