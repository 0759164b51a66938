"""The process plan: the programs that make up a fleet. Both `fal` and the launch files start these."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

# Many processes share few cores, and idle OpenMP and BLAS threads busy-wait.
SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
SIM_TIME_ARGUMENTS = ("--ros-args", "-p", "use_sim_time:=true")


@dataclass(frozen=True)
class Process:
    """One program to start. `arguments` begins with the executable."""

    name: str
    arguments: Sequence[str | Path]
    environment: Mapping[str, str] = field(default_factory=dict)
    is_foreground: bool = False  # writes to the terminal, and its exit status is that of the run

    @property
    def command(self) -> list[str]:
        return [str(argument) for argument in self.arguments]


@dataclass(frozen=True)
class Plan:
    """Processes that start together, and all stop when one exits."""

    processes: list[Process]
    environment: Mapping[str, str]
    log_directory: Path

    def get_environment(self, process: Process) -> dict[str, str]:
        """Return the variables to add to the inherited environment of `process`."""
        return {"ROS_LOG_DIR": str(self.log_directory / "ros"), **self.environment, **process.environment}

    def get_log_path(self, process: Process) -> Path:
        return self.log_directory / f"{process.name}.log"


def build_python_command(module: str, *arguments: str | Path) -> list[str | Path]:
    """Return the command that runs `module` with the current interpreter."""
    return [sys.executable, "-m", module, *arguments]


def plan_cloud(fleet_directory: Path, config_path: Path | None = None) -> Process:
    """Return the cloud's process. `config_path` replaces the fleet's own fal.yaml."""
    options = _format_option("--config", config_path)
    return Process("cloud", build_python_command("fal_cloud.main", "--workdir", fleet_directory, *options))


def plan_robot(config_path: Path, state_directory: Path | None = None) -> Process:
    """Return the process of the robot that `config_path` describes."""
    options = _format_option("--workdir", state_directory)
    return Process(config_path.stem, build_python_command("fal_robot.main", config_path, *options))


def plan_simulated_fleet(
    fleet_directory: Path,
    config_path: Path,
    robot_config_paths: list[Path],
    scenario_path: Path,
    *,
    use_sim_time: bool,
    as_json: bool,
) -> list[Process]:
    """Return the simulation runner, the cloud, and one robot for each of `robot_config_paths`."""
    runner_command = build_python_command(
        "fal_bringup.simulation.runner_process",
        *("--workdir", fleet_directory),
        *("--config", config_path),
        *("--scenario", scenario_path),
        *(["--json"] if as_json else []),
    )
    ros_args = SIM_TIME_ARGUMENTS if use_sim_time else ()
    return [
        Process("director", runner_command, SINGLE_THREAD_ENVIRONMENT, is_foreground=True),
        plan_cloud(fleet_directory, config_path),
        *(
            replace(robot, arguments=[*robot.arguments, *ros_args], environment=SINGLE_THREAD_ENVIRONMENT)
            for robot in map(plan_robot, robot_config_paths)
        ),
    ]


def plan_recorder(output_directory: Path, robot_count: int, frame_count: int) -> Process:
    """Return the process that records `frame_count` frames per robot from a running Gazebo world."""
    options = ["--robots", str(robot_count), "--frames", str(frame_count)]
    command = build_python_command("fal_bringup.simulation.recorder_process", output_directory, *options)
    return Process("recorder", command, SINGLE_THREAD_ENVIRONMENT, is_foreground=True)


def _format_option(flag: str, value: Path | None) -> list[str | Path]:
    return [] if value is None else [flag, value]
