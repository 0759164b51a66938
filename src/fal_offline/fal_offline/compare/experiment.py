"""An experiment's settings, from a built-in or a user's file and the command line."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from fal_core.config.files import read_yaml, validate_config
from fal_core.config.schema import MAX_BUDGET, MAX_CACHE_FRAMES, ScheduleConfig, Section, StrategyConfig
from fal_core.errors import InputError
from fal_core.strategies import STRATEGIES, Strategy, resolve_strategy

BUILTIN_DIRECTORY = Path(__file__).parent / "experiments"
RANDOM = "random"
MAX_ROBOTS = 1500
MAX_FEDERATED_MULTIPLE = 50

PolicyName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,59}$")]
_LIST_OF_NAMES = BeforeValidator(
    lambda value: {name: name for name in value} if isinstance(value, list) else value
)


class PartitionConfig(Section):
    """The `dealing` section of an experiment."""

    by: Literal["source", "dirichlet", "routes"] | None = Field(
        None, description="source, dirichlet or routes. By default, the first that the dataset supports."
    )
    robots: int | None = Field(
        None, ge=1, le=MAX_ROBOTS, description="Number of robots. By default one per source, or else 4."
    )
    environments: int | None = Field(
        None, ge=1, description="dirichlet: number of class distributions. By default one per robot."
    )
    alpha: float = Field(1.3, ge=0.01, description="dirichlet: concentration. Lower is more skewed.")
    identical: bool = Field(False, description="dirichlet: the robots of an environment see the same frames.")
    frames: int | None = Field(
        None, ge=1, le=100_000, description="dirichlet and the scene: frames that a robot sees in a round."
    )
    overlap: float = Field(
        0.0, ge=0, le=1, description="routes: fraction of its neighbors' frames that a robot also sees."
    )
    stops: float = Field(0.0, ge=0, le=1, description="Probability that a robot stops at a frame.")
    stop_frames: int = Field(10, ge=1, le=1000, description="Mean number of near-duplicates in a stop.")


class Experiment(Section):
    """The settings of a comparison. docs/guides/compare.md lists the keys."""

    needs: str = Field("a labeled dataset", description="The required data, as shown when it is missing.")
    task: str | None = Field(None, description="By default, the task of the dataset's labels.")
    model: str | None = Field(
        None,
        description="As `--model` of `fal init`. Tiny images default to `small-cnn`, the scene to `random`.",
    )
    image_size: int | None = Field(
        None, description="As `--image-size` of `fal init`. The scene defaults to 160."
    )
    dealing: PartitionConfig = Field(
        PartitionConfig(), description="How frames are partitioned among robots."
    )
    rounds: int = Field(4, ge=1, le=1000, description="Rounds of selection and training.")
    budget: int | None = Field(
        None,
        ge=1,
        le=MAX_BUDGET,
        description="Labels per round. By default 50, or fewer for a small dataset.",
    )
    budget_share: float | None = Field(
        None, gt=0, le=1, description="The budget as a fraction of a round's frames, instead of `budget`."
    )
    start_labels: int | None = Field(
        None, ge=0, description="Number of initial random labels. By default one budget."
    )
    training: ScheduleConfig = Field(ScheduleConfig(), description="The schedule of each training run.")
    federated_steps: int = Field(
        20, ge=10, description="Steps on each robot in a round of federated averaging."
    )
    cache_frames: int = Field(
        500, ge=1, le=MAX_CACHE_FRAMES, description="Size of a `diverse` or `top` cache."
    )
    seeds: int = Field(
        3, ge=1, le=1000, description="Runs per policy, each with its own partition and initial labels."
    )
    policies: Annotated[dict[PolicyName, StrategyConfig], _LIST_OF_NAMES] = Field(
        ["default"],
        validate_default=True,
        description="A list of strategies, or a map from policy names to `strategy` sections.",
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> "Experiment":
        if self.budget and self.budget_share:
            raise ValueError(f"set budget ({self.budget}) or budget_share ({self.budget_share}), not both")
        if self.policies.get(RANDOM, StrategyConfig(name=RANDOM)) != StrategyConfig(name=RANDOM):
            raise ValueError("the policy name 'random' is reserved for the baseline")
        if len({name.casefold() for name in self.policies}) < len(self.policies):
            raise ValueError(f"two of the policy names {list(self.policies)} differ only in case")
        return self

    def resolve_policies(self) -> dict[str, Strategy | int | None]:
        """Map each policy name to its `Strategy`, or for federated averaging to its label multiple.

        The random baseline comes first, and maps to None.
        """
        return {RANDOM: None} | {
            name: _resolve_policy(config, self.task)
            for name, config in self.policies.items()
            if name != RANDOM
        }


def _resolve_policy(config: StrategyConfig, task: str | None) -> Strategy | int:
    if not config.name.startswith("federated"):
        return resolve_strategy(config, task)
    match = re.fullmatch(r"federated(?:-(\d+)x)?", config.name)
    if (
        not match
        or not 1 <= int(match[1] or 1) <= MAX_FEDERATED_MULTIPLE
        or config != StrategyConfig(name=config.name)
    ):
        raise InputError(
            f"policy {config.name!r}: federated averaging is"
            f" federated-1x to federated-{MAX_FEDERATED_MULTIPLE}x, with no other keys"
        )
    return int(match[1] or 1)


def list_builtin_experiments() -> list[str]:
    return sorted(path.stem for path in BUILTIN_DIRECTORY.glob("*.yaml"))


def load_experiment(
    name: str | None, changes: Mapping[str, Any], policies: list[str] | None = None
) -> Experiment:
    """Load the built-in experiment or YAML file `name`, or the defaults if it is None.

    `changes` overrides settings by dotted key, such as `dealing.robots`. `policies` replaces the experiment's
    policies with names from the file or from the registered strategies.
    """
    experiment = Experiment()
    if name is not None:
        if name not in list_builtin_experiments() and not Path(name).is_file():
            raise InputError(
                f"{name} is neither a file nor one of the experiments {', '.join(list_builtin_experiments())}"
            )
        path = BUILTIN_DIRECTORY / f"{name}.yaml" if name in list_builtin_experiments() else Path(name)
        experiment = validate_config(Experiment, read_yaml(path), str(path))
    values = experiment.model_dump(exclude_unset=True)
    if "budget" in changes:
        values.pop("budget_share", None)
    if changes.get("dealing.by", experiment.dealing.by) != experiment.dealing.by:
        values["dealing"] = experiment.dealing.model_dump(include={"robots", "stops", "stop_frames"})
    for key, value in changes.items():
        section, _, field = key.rpartition(".")
        (values.setdefault(section, {}) if section else values)[field] = value
    if policies is not None:
        known = [*experiment.policies, *STRATEGIES.list_names(), "federated-1x"]
        if unknown := [name for name in policies if name not in known and not name.startswith("federated")]:
            raise InputError(
                f"there is no policy {unknown[0]!r}; choose from {', '.join(dict.fromkeys(known))}"
            )
        values["policies"] = {name: experiment.policies.get(name, name) for name in policies}
    return validate_config(Experiment, values, "options")
