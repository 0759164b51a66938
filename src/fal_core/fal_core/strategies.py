"""Strategies: a choice of method for each stage of selection. The papers' methods are named strategies."""

from dataclasses import dataclass, fields, replace

from fal_core.config.acquisition import AcquisitionConfig, StrategyOptions
from fal_core.config.schema import StrategyConfig
from fal_core.errors import InputError
from fal_core.objectives import IDENTITY, OBJECTIVES
from fal_core.plugins import Registry
from fal_core.uncertainty import SCORES


@dataclass(frozen=True)
class Strategy(StrategyOptions):
    """The fields of `StrategyOptions`, followed by two that only `fal compare` reads."""

    carries_over: bool = True  # frames that were not offered stay cached, as they always do on a live robot
    sees_all_at_once: bool = False  # all frames are available from the first round

    @property
    def recipe(self) -> AcquisitionConfig:
        """The options that are distributed to robots inside the model file."""
        return AcquisitionConfig(*(getattr(self, option.name) for option in fields(AcquisitionConfig)))


_FAL = Strategy(cache="identity", pool=IDENTITY, weighted=False, beta=0.01, carries_over=False)
_STREAM = Strategy(
    "entropy", cache="top", order="distributed", offer="top", pool=IDENTITY, carries_over=False
)
_POOL = Strategy(cache="identity", offer=IDENTITY, pool="coreset")
# Facility location picks typical frames, but rare classes cover many pixels only in atypical ones.
_SEGMENTATION_DEFAULT = Strategy(offer="coreset-weighted", pool="coreset-weighted")
_BY_SCORE = ["least-confidence", "margin", "entropy", "mc-entropy", "bald", "learned-loss", "temporal-loss"]

STRATEGIES: Registry[Strategy] = Registry(
    "strategy",
    "fal.strategies",
    {
        "default": Strategy(),
        "random": Strategy("random", cache="top", offer=IDENTITY, pool="top"),
        "interactive": _FAL,
        "distributed": replace(_FAL, order="distributed"),
        "centralized": replace(_FAL, order="centralized"),
        "maximin": replace(_FAL, offer="maximin"),
        "smartl": replace(_STREAM, pool="coreset-metadata"),
        "stream": replace(_STREAM, quota=1),
        "stream-batch": _STREAM,
        "pool-stream": _POOL,
        "pool": replace(_POOL, sees_all_at_once=True),
        **{score: replace(_STREAM, score=score) for score in _BY_SCORE},
        "aled": replace(_STREAM, cache="identity", offer="aled"),
        **{name: replace(_POOL, pool=name) for name in ("coreset", "core-gcn", "uncertainty-gcn")},
        "badge": replace(_POOL, pool="badge", embedding="badge"),
    },
)


def resolve_strategy(config: StrategyConfig, task: str | None = None) -> Strategy:
    """Return the strategy `config.name` with the overrides in `config`. The default depends on `task`.

    Raises InputError for inconsistent options. The model checks separately that its task supports them.
    """
    overrides = config.model_dump(exclude={"name"}, exclude_none=True)
    is_segmentation_default = (config.name, task) == ("default", "segmentation")
    strategy = replace(
        _SEGMENTATION_DEFAULT if is_segmentation_default else STRATEGIES[config.name], **overrides
    )
    objective_names = {strategy.offer, strategy.pool}
    score = SCORES[strategy.score]
    objectives = [OBJECTIVES[name] for name in sorted(objective_names)]
    conflicts = {
        "offer and pool are both 'identity', so no stage would enforce the budget": (
            objective_names == {IDENTITY}
        ),
        "the objective 'badge' needs the embedding 'badge'": (
            "badge" in objective_names and strategy.embedding != "badge"
        ),
        f"the score {strategy.score!r} has one value per frame, so it takes no aggregate": (
            strategy.aggregate and score.of_items is None
        ),
        "beta and weighted apply to facility location, which neither offer nor pool uses": (
            overrides.keys() & {"beta", "weighted"}
            and not any(objective.covers_fleet for objective in objectives)
        ),
        "offers_per_label has no effect when offer or pool is 'identity'": (
            "offers_per_label" in overrides and IDENTITY in objective_names
        ),
        "order and quota have no effect when offer is 'identity'": (
            overrides.keys() & {"order", "quota"} and strategy.offer == IDENTITY
        ),
    }
    if message := next((message for message, applies in conflicts.items() if applies), None):
        raise InputError(f"strategy {config.name!r}: {message}")
    return strategy
