"""Compare policies on a labeled dataset: learning curves, label savings and uploads."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fal_bringup.cli.options import (
    add_json_option,
    add_model_options,
    add_schedule_options,
    parse_schedule_options,
    split_commas,
)
from fal_core.errors import InputError

# Each row is a flag, the key that it overrides in an experiment file, its type and its help text.
EXPERIMENT_OPTIONS = [
    ("--seeds", "seeds", int, "runs per policy (3)"),
    ("--rounds", "rounds", int, "rounds of selection and training"),
    ("--budget", "budget", int, "labels per round"),
    ("--start-labels", "start_labels", int, "initial random labels"),
    ("--deal", "dealing.by", str, "how to partition frames among robots: source, dirichlet or routes"),
    ("--robots", "dealing.robots", int, "number of robots"),
    ("--frames", "dealing.frames", int, "dirichlet and the scene: frames per robot and round"),
    ("--overlap", "dealing.overlap", float, "routes: fraction of its neighbors' frames that a robot sees"),
    ("--stops", "dealing.stops", float, "probability that a robot stops at a frame and sees near-duplicates"),
    ("--stop-frames", "dealing.stop_frames", int, "mean number of near-duplicates per stop"),
]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="?", metavar="DATA", help="a dataset's directory or file, or 'scene'")
    parser.add_argument("--policies", metavar="A,B", help="strategies to compare with random selection")
    parser.add_argument("--experiment", metavar="NAME", help="a YAML file, or a built-in experiment's name")
    parser.add_argument(
        "--out", type=Path, default=Path("fal-compare"), metavar="DIR", help="output directory (%(default)s)"
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="parallel runs (one per core, or one on a GPU)")
    parser.add_argument("--ray", metavar="ADDRESS", help="a Ray cluster to run on, such as ray://host:10001")
    add_json_option(parser)
    group = parser.add_argument_group("experiment overrides")
    for flag, key, value_type, help_text in EXPERIMENT_OPTIONS:
        metavar = {int: "N", float: "X"}.get(value_type, "BY")
        group.add_argument(flag, dest=key, type=value_type, metavar=metavar, help=help_text)
    for flag, value in (("--identical", True), ("--distinct", False)):
        help_text = f"dirichlet: robots of one environment see {flag[2:]} frames"
        group.add_argument(flag, dest="dealing.identical", action="store_const", const=value, help=help_text)
    add_model_options(group)
    add_schedule_options(parser)


def run(args: Namespace) -> None:
    from fal_offline.compare.experiment import load_experiment

    keys = [key for _, key, _, _ in EXPERIMENT_OPTIONS] + ["dealing.identical", "task", "model", "image_size"]
    overrides = {key: value for key in keys if (value := getattr(args, key)) is not None}
    overrides |= {f"training.{key}": value for key, value in parse_schedule_options(args).items()}
    name = args.experiment or ("fal-mnist" if (args.data or "").lower().endswith(".npz") else None)
    experiment = load_experiment(name, overrides, split_commas(args.policies))
    if args.data is None:
        raise InputError(f"DATA is required. This experiment needs {experiment.needs}")

    # Imported after the validation above, since these load torch.
    from fal_bringup.cli.progress import show_progress
    from fal_bringup.cli.reports.offline import print_comparison
    from fal_offline.compare.api import compare_policies

    result = compare_policies(args.data, experiment, args.out, args.jobs, args.ray, show_progress)
    if args.json:
        print(json.dumps(result))
    else:
        print_comparison(result, args.out)
