import time


def wait_until(condition, timeout_seconds=90.0):
    """Poll `condition`, and return its first true value."""
    deadline, interval_seconds = time.monotonic() + timeout_seconds, 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_seconds} s"
        time.sleep(interval_seconds)
        # Conditions query the database, so fast polling takes CPU time from the awaited processes.
        interval_seconds = min(1.5 * interval_seconds, 0.2)
    return value
