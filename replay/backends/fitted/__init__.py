"""The backend for a real or unknown robot: servos and kinematics that are fitted to its dataset."""
