"""MuJoCo models, kinematics and stepping, which the backends share."""
