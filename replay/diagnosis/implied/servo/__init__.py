"""The joints, poses and targets that the log of a position-controlled robot implies."""
