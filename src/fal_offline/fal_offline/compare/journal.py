"""The state of one policy's run on one seed, saved after each round so that a comparison can resume."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from fal_core.errors import InputError
from fal_core.utils.files import write_durably


class Traffic(BaseModel):
    """The traffic of one round. docs/reference/outputs.md describes each field."""

    seen: int = 0
    offered: int = 0
    offered_bytes: int = 0
    uploads: int = 0
    upload_bytes: int = 0
    sketch_bytes: int = 0
    messages: int = 0
    message_bytes: int = 0
    relayed: int = 0
    evaluations: int = 0


class CurvePoint(BaseModel):
    """A point of a learning curve: the start, a round, or an extra point of the random baseline."""

    picks: list[int]
    labels: int  # cumulative
    boxes: int
    score: float
    traffic: Traffic = Traffic()


class CachedFrame(BaseModel):
    """A frame that stays in a robot's cache for the next round."""

    frame: int
    weight: int
    uncertainty: float
    offered: bool


class RunState(BaseModel):
    """The content of a journal file."""

    policy: str  # the repr of its settings, so that a changed policy is not resumed
    points: list[CurvePoint] = []
    done: bool = False
    holders: dict[int, str] = {}  # the robot that held each picked frame
    caches: dict[str, list[CachedFrame]] = {}

    @property
    def labeled(self) -> list[int]:
        return [frame for point in self.points for frame in point.picks]


class Journal:
    """The file that holds the run of the policy `name` on `seed`."""

    def __init__(self, output_directory: Path, name: str, seed: int) -> None:
        self.seed = seed
        self.path = output_directory / "runs" / f"{name}.{seed}.json"
        self.vectors_path = output_directory / "runs" / f"vectors.{seed}.npz"

    def read(self, policy: object) -> RunState:
        """Return the saved state, or a new one. Raise `InputError` if it was saved for another `policy`."""
        if not self.path.exists():
            return RunState(policy=repr(policy))
        try:
            run = RunState.model_validate_json(self.path.read_bytes())
        except ValidationError:
            raise InputError(f"{self.path} is corrupt; delete it to restart that run") from None
        if run.policy != repr(policy):
            raise InputError(
                f"{self.path} was written with different settings for this policy;"
                " rename the policy, or use another --out"
            )
        return run

    def write(self, run: RunState) -> None:
        write_durably(self.path, run.model_dump_json().encode())
