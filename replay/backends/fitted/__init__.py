"""The backend for an unknown robot: a kinematic chain, fitted to its joints and poses."""
