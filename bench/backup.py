"""Times `fal copy` between a directory, PostgreSQL and S3. Run it with `make engines-bench`."""

import argparse
import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

import common
from stored_fleet import create_stored_fleet
from support import backends
from support.commands import FAL


def time_command(*arguments: object) -> float:
    os.sync()
    start = time.perf_counter()
    subprocess.run(list(map(str, arguments)), stdout=subprocess.DEVNULL, check=True)
    return round(time.perf_counter() - start, 2)


def measure_copies(root: Path, frame_count: int, urls: dict[str, str]) -> dict[str, float]:
    (original := root / "fleet").mkdir(parents=True)
    create_stored_fleet(original, frame_count, unique_files=True).store.close()
    backup, moved = root / "backup", backends.write_storage_config(root / "moved", **urls)
    runs = {
        "backup": (backup, original),
        "backup, again": (backup, original),
        "to the engines": (moved, original),
        "to the engines, again": (moved, original),
        "back to a folder": (root / "back", moved),
    }
    results: dict[str, float] = {
        "megabytes": round(sum(path.stat().st_size for path in original.rglob("*")) / 1e6),
        "cp -r and sync": time_command("sh", "-c", 'cp -r "$0" "$1" && sync', original, root / "plain"),
    }
    for name, (destination, source) in runs.items():
        results[name] = time_command(FAL, "copy", destination, "--workdir", source)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[1000, 8000])
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        root, postgres_directory, s3_directory = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(3)
        )
        stack.callback((postgres := backends.Postgres(postgres_directory, fsync=True)).stop)
        stack.callback((seaweed := backends.SeaweedFS(s3_directory)).stop)
        results = []
        for count in args.frames:
            urls = {"database": postgres.create_url(), "files": seaweed.create_url()}
            results.append(measure_copies(root / str(count), count, urls))
    columns = {name: [result[name] for result in results] for name in results[0]}
    common.print_results({"frames": args.frames} | columns, args.json)


if __name__ == "__main__":
    main()
