"""Objectives: the selection rules for a robot's turn and for the cloud's pool stage, one class each."""

from fal_core.objectives.base import Objective, Query
from fal_core.plugins import Registry

__all__ = ["IDENTITY", "OBJECTIVES", "Objective", "Query"]

IDENTITY = "identity"

OBJECTIVES: Registry[type[Objective]] = Registry(
    "objective",
    "fal.objectives",
    {
        "facility-location": "fal_core.objectives.facility_location:FacilityLocation",
        "coreset": "fal_core.objectives.coreset:CoreSet",
        "maximin": "fal_core.objectives.coreset:CoreSet",  # it has the same greedy step
        "coreset-weighted": "fal_core.objectives.coreset:WeightedCoreSet",
        "coreset-metadata": "fal_core.objectives.coreset:CoreSetWithMetadata",
        "badge": "fal_core.objectives.badge:Badge",
        "core-gcn": "fal_core.objectives.gcn:CoreGcn",
        "uncertainty-gcn": "fal_core.objectives.gcn:UncertaintyGcn",
        "aled": "fal_core.objectives.aled:Aled",
        "top": "fal_core.objectives.ranking:Top",
        IDENTITY: "fal_core.objectives.ranking:Identity",
    },
)
