"""The values that a robot with fitted servos implies for its commands."""
