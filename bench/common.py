"""Command-line options and result output that the benchmarks share."""

import argparse
import json
import os
from pathlib import Path


def build_parser(description: str | None, needs_assets: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    assets = os.environ.get("FAL_TEST_ASSETS")
    parser.add_argument(
        "--assets",
        type=Path,
        default=assets,
        required=needs_assets and not assets,
        help="directory that contains data/ and models/ (default: $FAL_TEST_ASSETS)",
    )
    parser.add_argument(
        "--threads",
        type=int,
        default=len(os.sched_getaffinity(0)),
        help="thread count for fal and any baseline",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def set_thread_count(count: int) -> None:
    from fal_models import devices  # imported late, because it loads torch

    devices.set_thread_count(count)


def print_results(results: dict[str, object], as_json: bool) -> None:
    if as_json:
        print(json.dumps(results))
    else:
        for name, value in results.items():
            print(f"{name:32} {value:.4g}" if isinstance(value, float) else f"{name:32} {value}")
