"""A command that runs in the background of a test."""

import re
import signal

from fal_core.utils.processes import start_child
from support.processes import get_descendants, wait_for_exit
from support.waiting import wait_until

TIMEOUT_SECONDS = 900


class BackgroundProcess:
    def __init__(self, command, working_directory, **options):
        self.stdout, self.stderr = working_directory / "stdout", working_directory / "stderr"
        with self.stdout.open("wb") as stdout, self.stderr.open("wb") as stderr:
            self.process = start_child(
                list(map(str, command)), cwd=working_directory, stdout=stdout, stderr=stderr, **options
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.send_interrupt()
        print(self.read_output())

    def read_output(self):
        return self.stdout.read_text() + self.stderr.read_text()

    def wait_for_output(self, pattern):
        def find_match():
            has_exited = self.process.poll() is not None
            match = re.search(pattern, self.read_output())
            assert match or not has_exited, f"the process exited without printing {pattern!r}"
            return match

        return wait_until(find_match, TIMEOUT_SECONDS)

    def send_interrupt(self):
        """Send SIGINT, and return the exit status once all descendants have exited."""
        descendants = get_descendants(self.process.pid)
        self.process.send_signal(signal.SIGINT)
        status = self.process.wait(120)
        wait_for_exit(descendants, 90)
        return status
