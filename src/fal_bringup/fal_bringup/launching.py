"""Converts the process plan to `ros2 launch` actions. Only the files in launch/ import this module."""

import argparse
import contextlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    OpaqueFunction,
    Shutdown,
)
from launch.events.process import ProcessExited
from launch_ros.actions import Node

from fal_bringup.plan import Process
from fal_core.errors import InputError
from fal_ros import fleet

ArgumentValues = dict[str, str]

BOOLEAN_CHOICES = ["true", "false", "True", "False"]
FLEET_NAMESPACE = DeclareLaunchArgument(
    "fleet_namespace",
    default_value="/fleet",
    description="Namespace of the cloud's node and the fleet's topics. The same on the cloud and all robots.",
)
USE_SIM_TIME = DeclareLaunchArgument(
    "use_sim_time", default_value="false", choices=BOOLEAN_CHOICES, description="Take the time from /clock."
)


def build_description(
    arguments: Sequence[DeclareLaunchArgument], create_actions: Callable[[ArgumentValues], Iterable[Action]]
) -> LaunchDescription:
    """Declare `arguments`, and pass their non-empty values to `create_actions` at launch time."""

    def resolve_actions(context: LaunchContext) -> list[Action]:
        values = {argument.name: context.launch_configurations[argument.name] for argument in arguments}
        return list(create_actions({name: value for name, value in values.items() if value}))

    return LaunchDescription([*arguments, OpaqueFunction(function=resolve_actions)])


def declare_optional(name: str, description: str) -> DeclareLaunchArgument:
    return DeclareLaunchArgument(name, default_value="", description=description)


def declare_options(subcommand: ModuleType, names: Sequence[str]) -> list[DeclareLaunchArgument]:
    """Declare the options `names` of `subcommand` as launch arguments, with their defaults and help texts."""
    options = {option.dest: option for option in _build_parser(subcommand)._actions}
    arguments = []
    for name in names:
        default = options[name].default
        description = (options[name].help or "").removesuffix(" (%(default)s)")
        value, choices = ("false", BOOLEAN_CHOICES) if default is False else (str(default or ""), None)
        arguments.append(
            DeclareLaunchArgument(name, default_value=value, description=description, choices=choices)
        )
    return arguments


def get_fleet_namespace(values: ArgumentValues) -> str:
    return "/" + values.get("fleet_namespace", "").strip("/")


def expand_path(value: str) -> Path:
    """Expand a leading `~`, which a shell does not do in `name:=~/x`."""
    return Path(value).expanduser()


def get_optional_path(values: ArgumentValues, name: str) -> Path | None:
    return expand_path(values[name]) if name in values else None


def create_node(process: Process, values: ArgumentValues, namespace: str | None) -> Node:
    """Return a robot or cloud as a `Node`, which inherits an including file's namespace and parameters."""
    fleet_namespace = get_fleet_namespace(values).rstrip("/")
    topics = (fleet.ROUNDS.name, fleet.PROPOSED_ACTIONS.name, fleet.ACCEPTED_ACTIONS.name)
    parameters: list[object] = [{"use_sim_time": True}] if _is_true(values, "use_sim_time") else []
    if (params_file := get_optional_path(values, "params_file")) is not None:
        if not params_file.is_file():  # launch would only warn
            raise InputError(f"params_file: {params_file} does not exist, or is not a file")
        parameters.append(params_file)
    executable, *arguments = process.command
    return Node(
        executable=executable,
        arguments=arguments,
        exec_name=process.name,
        namespace=namespace,
        parameters=parameters,
        remappings=[(topic, fleet_namespace + topic.removeprefix("/fleet")) for topic in topics],
        additional_env={"PYTHONSAFEPATH": "1"},
        output="both",
        on_exit=_raise_on_failure,
    )


def create_simulation(
    subcommand: ModuleType, values: ArgumentValues, sources: Sequence[Path] = ()
) -> list[Action]:
    """Return the processes that `subcommand` starts, given each of `values` as the option of that name."""
    parser = _build_parser(subcommand)
    arguments = [str(source.absolute()) for source in sources]
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if parser.get_default(name) is False:
            arguments += [flag] if _is_true(values, name) else []
        else:
            arguments.append(f"{flag}={expand_path(value) if value.startswith('~') else value}")
    stack = contextlib.ExitStack()
    plan = stack.enter_context(subcommand.prepare_plan(parser.parse_args(arguments)))
    running_names = {process.name for process in plan.processes}

    def on_exit(event: ProcessExited, context: LaunchContext) -> list[Action]:
        running_names.discard(event.process_name.rpartition("-")[0])
        if not running_names:
            stack.close()
        _raise_on_failure(event, context)
        return [] if context.is_shutdown else [Shutdown(reason=f"{event.process_name} exited")]

    return [
        ExecuteProcess(
            cmd=process.command,
            name=process.name,
            additional_env=plan.get_environment(process) | {"PYTHONSAFEPATH": "1"},
            output="screen" if process.is_foreground else "log",
            on_exit=on_exit,
        )
        for process in plan.processes
    ]


def _build_parser(subcommand: ModuleType) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(exit_on_error=False)
    subcommand.add_arguments(parser)
    return parser


def _is_true(values: ArgumentValues, name: str) -> bool:
    return values.get(name, "").lower() == "true"


def _raise_on_failure(event: ProcessExited, context: LaunchContext) -> None:
    """Raise if the process failed, since only an exception gives `ros2 launch` a nonzero exit status."""
    if event.returncode and not context.is_shutdown:
        raise RuntimeError(f"{event.process_name} exited with status {event.returncode}")
