"""Tasks and robots, as described by the data in `envs/`."""
