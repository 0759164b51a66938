"""Queries on other processes, any of which may exit at any moment."""

import contextlib

import psutil

from support.waiting import wait_until


def get_descendants(pid):
    return _query_process(lambda: psutil.Process(pid).children(recursive=True))


def find_process(argument, processes):
    """Return the first of `processes` with `argument` in its command line."""
    return next((process for process in processes if argument in _query_process(process.cmdline)), None)


def get_bound_addresses(processes):
    return {
        connection.laddr.ip for process in processes for connection in _query_process(process.net_connections)
    }


def wait_for_exit(processes, timeout_seconds):
    wait_until(lambda: not any(map(_is_alive, processes)), timeout_seconds)


def _is_alive(process):
    return _query_process(lambda: process.is_running() and process.status() != psutil.STATUS_ZOMBIE)


def _query_process(query):
    with contextlib.suppress(psutil.NoSuchProcess):
        return query()
    return []
