"""`replay demo`."""
