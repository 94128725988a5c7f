"""Bounds on time that hold on a busy machine.

A limit can only make a program slower, so lower bounds are safe. Upper bounds are either very generous, or need to hold
in most of several attempts. How close a limit comes to its rate is for the benchmarks to say.
"""

import time

AT_ONCE = 15
"""Seconds. For what takes milliseconds when it is right, and minutes or for ever when it is wrong."""


def least_seconds(amount, per_second):
    """The time that a limit must impose on a second's work or more. The margin covers the burst and the last call."""
    return 0.85 * amount / per_second


def wait_until(condition, what):
    deadline = time.monotonic() + AT_ONCE
    while not condition():
        assert time.monotonic() < deadline, f"still waiting until {what}"
        time.sleep(0.01)


def is_usually_under(bound, measure):
    """Whether the median of five measurements is under `bound`. It stops as soon as three agree."""
    verdicts = []
    while max(verdicts.count(True), verdicts.count(False)) < 3:
        verdicts.append(measure() < bound)
    return verdicts[-1]
