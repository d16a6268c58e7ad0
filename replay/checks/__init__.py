"""All judging: arrays go in, typed findings come out, and `verdict.judge` gives the verdict.

It imports only `replay.core`, and so knows neither files nor MuJoCo.
"""
