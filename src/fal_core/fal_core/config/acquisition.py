"""The options of a strategy, from which both `Strategy` and `StrategyConfig` derive their fields.

The dataclasses do not validate. Each `Field` describes and constrains the option's key in a config file.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

Aggregate = Literal["mean", "sum", "max"]
CacheRule = Literal["diverse", "top", "identity"]
Order = Literal["interactive", "distributed", "centralized"]

BUILTIN_EMBEDDINGS = ("features", "badge")  # any other value names a foundation model


@dataclass(frozen=True)
class AcquisitionConfig:
    """How robots score, embed and cache frames. It is distributed inside the signed model file."""

    score: Annotated[str, Field(description="The stream score.")] = "default"
    aggregate: Annotated[
        Aggregate | None, Field(description="mean, sum or max of that score over boxes or pixels.")
    ] = None
    embedding: Annotated[
        str, Field(description="features, badge, or a foundation model's hub name or directory.")
    ] = "features"
    cache: Annotated[CacheRule, Field(description="Policy of a robot's cache: diverse, top or identity.")] = (
        "diverse"
    )


@dataclass(frozen=True)
class StrategyOptions(AcquisitionConfig):
    """All fields of a strategy that the `strategy` section of a config file can override."""

    order: Annotated[Order, Field(description="Turn order: interactive, distributed or centralized.")] = (
        "interactive"
    )
    offer: Annotated[str, Field(description="The objective by which robots offer frames.")] = (
        "facility-location"
    )
    offers_per_label: Annotated[float, Field(description="Frames offered per frame picked.", ge=1, le=10)] = (
        2.0
    )
    quota: Annotated[
        int | None, Field(description="Maximum frames that one robot offers in a round.", ge=1)
    ] = None
    pool: Annotated[str, Field(description="The objective by which the cloud picks from the offers.")] = (
        "facility-location"
    )
    weighted: Annotated[bool, Field(description="Weight each frame by its score in facility location.")] = (
        True
    )
    beta: Annotated[
        float | None, Field(description="Use FAL's kernel, 1 / (1 + beta d), instead of the Gaussian.", gt=0)
    ] = None
