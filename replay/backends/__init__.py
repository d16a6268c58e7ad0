"""The simulators and models that replay actions, behind the `Backend` protocol of `base.py`.

A backend produces trajectories and states their noise. It never judges them.
"""
