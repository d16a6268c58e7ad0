"""Helpers for the tests of `replay.testing`."""

import pytest


def failure(check, *arguments, **options):
    with pytest.raises(AssertionError) as caught:
        check(*arguments, **options)
    return str(caught.value)


def with_values(where, values):
    def change(actions):
        actions = actions.copy()
        actions[where] = values(actions[where]) if callable(values) else values
        return actions

    return change
