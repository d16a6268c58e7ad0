"""Errors and verdicts. Works on arrays, and knows neither files nor MuJoCo."""
