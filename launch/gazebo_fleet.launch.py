"""A cloud and robots in the Gazebo warehouse, as `fal demo --world gazebo` runs them."""

from fal_bringup import launching
from fal_bringup.cli.commands.simulation import demo


def create_actions(values):
    return launching.create_simulation(demo, values | {"world": "gazebo"})


def generate_launch_description():
    names = ["robots", "rounds", "budget", "gui", "label_by_hand", "keep_running", "workdir"]
    names += ["steps", "epochs", "max_minutes"]
    return launching.build_description(launching.declare_options(demo, names), create_actions)
