"""The observations and the controller commands that a robosuite log implies."""
