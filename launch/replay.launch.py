"""A cloud, and a robot for each bag, video, directory or dataset, as `fal replay` runs them."""

from launch.actions import DeclareLaunchArgument

from fal_bringup import launching
from fal_bringup.cli.commands.simulation import replay
from fal_bringup.cli.options import split_commas


def create_actions(values):
    text = values.pop("sources")
    sources = [text] if launching.expand_path(text).exists() else split_commas(text)  # a path may contain ","
    return launching.create_simulation(replay, values, [launching.expand_path(source) for source in sources])


def generate_launch_description():
    names = ["rounds", "budget", "robots", "rate", "label_by_hand", "keep_running"]
    names += ["classes", "strategy", "task", "model", "image_size", "workdir"]
    names += ["steps", "epochs", "max_minutes"]
    arguments = [
        DeclareLaunchArgument(
            "sources", description="Comma-separated bags, videos, directories or datasets."
        ),
        launching.declare_optional("topic", "Read only this topic of each bag."),
        *launching.declare_options(replay, names),
    ]
    return launching.build_description(arguments, create_actions)
