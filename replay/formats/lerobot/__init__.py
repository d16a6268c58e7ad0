"""The reader and the writer for LeRobot datasets."""
