"""The version of all of fal's packages, independent of how they were installed."""

VERSION = "0.1.0"
