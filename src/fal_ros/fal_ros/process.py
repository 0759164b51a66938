"""Startup, logging and shutdown of a process that hosts nodes."""

import argparse
import contextlib
import logging
import signal
import sys
from collections.abc import Callable, Iterator, Sequence

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.timer import Timer

from fal_core.errors import InputError
from fal_core.utils.processes import split_ros_args


class _RosLogHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._logger = rclpy.logging.get_logger("fal")

    def emit(self, record: logging.LogRecord) -> None:
        # One call for each severity, since rclpy ties a severity to the line that logs it.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


def parse_with_ros_args(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[str]]:
    """Parse `sys.argv`, and return the program's options and the ROS arguments."""
    program_args, ros_args = split_ros_args(sys.argv[1:])
    return parser.parse_args(program_args), ros_args


@contextlib.contextmanager
def open_ros_context(ros_args: Sequence[str]) -> Iterator[None]:
    """Initialize ROS, forward Python's logging to it, and shut it down on exit."""
    try:
        # rclpy's own handlers would shut down the context while threads still publish.
        rclpy.init(args=list(ros_args), signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(f"ROS did not start: {error}") from None
    logging.basicConfig(handlers=[_RosLogHandler()], format="%(message)s")
    for package in ("fal_core", "fal_data", "fal_models", "fal_robot", "fal_cloud", "fal_sim"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        yield
    finally:
        rclpy.try_shutdown()


def create_steady_timer(node: Node, period_seconds: float, callback: Callable[[], None]) -> Timer:
    """Create a timer that keeps firing while simulated time is paused."""
    return node.create_timer(period_seconds, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def spin_until_stopped(nodes: Sequence[Node], is_alive: Callable[[], bool] = lambda: True) -> None:
    """Run callbacks until SIGINT or SIGTERM, or until `is_alive` is false. No callback is interrupted."""
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda received, _: received_signals.append(received))
    executor = SingleThreadedExecutor()
    for node in nodes:
        executor.add_node(node)
    while not received_signals and is_alive():
        executor.spin_once(timeout_sec=0.2)
