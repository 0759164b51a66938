"""The schema of a fleet's `fal.yaml` and of a robot's config file. It generates docs/reference/config.md."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_type_hints
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from fal_core.config.acquisition import StrategyOptions
from fal_core.config.addresses import parse_bucket_address, parse_database_address, parse_ray_address

MAX_CAMERAS = 16
MAX_BUDGET = 5_000
MAX_CACHE_FRAMES = 10_000
MAX_CAPTURES = 100  # per robot, in addition to its cache
# The value of whichever key a training run of fixed length leaves unset.
FIXED_EPOCHS = 6
FIXED_MIN_STEPS = 150


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def get_robot_namespace(robot: str) -> str:
    """Return the ROS namespace for the robot name `robot`. ROS names allow no hyphen or double underscore."""
    return "/" + re.sub("[-_]+", "_", robot)


def _validate_robot_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,31}", name):
        raise ValueError("a robot's name starts with a letter and has up to 32 letters, digits, _ and -")
    return name


def _validate_topic_name(name: str) -> str:
    if not re.fullmatch(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", name, re.ASCII):
        raise ValueError("a ROS topic name consists of letters, digits and _, in tokens separated by /")
    return name


def _validate_http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("the URL must look like https://host:port")
    return url


def _validate_ray_address(address: str) -> str:
    parse_ray_address(address)
    return address.strip()


_STRING_OR_LIST = BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])

Names = Annotated[list[str], _STRING_OR_LIST]
RobotName = Annotated[str, AfterValidator(_validate_robot_name)]
HttpUrl = Annotated[str, AfterValidator(_validate_http_url)]
RayAddress = Annotated[str, AfterValidator(_validate_ray_address)]
Topics = Annotated[
    list[Annotated[str, AfterValidator(_validate_topic_name)]],
    _STRING_OR_LIST,
    AfterValidator(lambda topics: list(dict.fromkeys(topics))),
]
Key = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$", repr=False)]


class Section(BaseModel):
    """The base of config sections: immutable, with unknown keys and non-finite numbers rejected."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _use_defaults_if_empty(cls, value: object) -> object:
        return {} if value is None else value

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean_coercion(cls, value: object, info: ValidationInfo) -> object:
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and annotation not in (bool, bool | None):
            raise ValueError("this key does not take true or false")
        return value


SectionT = TypeVar("SectionT", bound=Section)


class ServerConfig(Section):
    """The `server` section."""

    host: str = Field(
        "127.0.0.1", description="Address to listen on. A non-loopback address requires TLS or a proxy."
    )
    port: int = Field(8460, ge=1, le=65535, description="Port to listen on.")
    url: HttpUrl | None = Field(None, description="The URL that robots use, if not this host and port.")
    tls_certificate: Path | None = Field(
        None, description="PEM certificate chain, relative to the fleet directory."
    )
    tls_key: Path | None = Field(None, description="PEM private key of that certificate.")
    tls_authority: Path | None = Field(
        None, description="PEM certificate of the private CA that signed it. Copied into robot config files."
    )
    behind_proxy: bool = Field(False, description="A proxy or VPN encrypts all traffic to the port.")

    @model_validator(mode="after")
    def _require_encryption(self) -> "ServerConfig":
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("set both tls_certificate and tls_key, or neither")
        if not (is_loopback(self.host) or self.tls_key or self.behind_proxy):
            raise ValueError(f"listening on {self.host} needs tls_certificate and tls_key, or behind_proxy")
        return self

    @property
    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return self.url or f"{'https' if self.tls_key else 'http'}://{host}:{self.port}"


class StorageConfig(Section):
    """The `storage` section."""

    database: str | None = Field(
        None,
        repr=False,
        description="A postgresql:// URL to use instead of fleet.db. See docs/guides/backends.md.",
    )
    files: str | None = Field(
        None, repr=False, description="An s3:// URL for frames and models, instead of the fleet directory."
    )

    @field_validator("database", "files")
    @classmethod
    def _validate_url(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url is not None:
            (parse_database_address if info.field_name == "database" else parse_bucket_address)(url)
        return url


class RoundsConfig(Section):
    """The `rounds` section."""

    automatic: bool = Field(True, description="Open a round when the labeling queue is low.")
    budget: int = Field(50, ge=1, le=MAX_BUDGET, description="Frames that a round adds to the queue.")
    low_queue: int = Field(10, ge=0, description="The queue is low with this many frames or fewer.")
    interval: float = Field(
        300.0, ge=0, description="Minimum seconds before a round, after the previous round or startup."
    )
    turn_timeout: float = Field(
        10.0, gt=0, description="Seconds until the cloud takes an unresponsive robot's turn."
    )
    request_expiry: float = Field(
        86400.0, gt=0, description="Seconds until an unanswered upload request passes to the next best frame."
    )


def _add_strategy_options(section: type[SectionT]) -> type[SectionT]:
    """Extend `section` with a nullable key for each field of `StrategyOptions`."""
    keys: dict[str, Any] = {}
    for name, annotation in get_type_hints(StrategyOptions, include_extras=True).items():
        value_type, field = get_args(annotation)
        keys[name] = (Annotated[value_type | None, field], None)
    return create_model(
        section.__name__, __base__=section, __module__=section.__module__, __doc__=section.__doc__, **keys
    )


@_add_strategy_options
class StrategyConfig(Section):
    """The `strategy` section: a strategy's name, and non-null overrides of its options."""

    name: str = Field(
        "default", description="A strategy in docs/reference/methods.md. The keys below override its options."
    )

    @model_validator(mode="before")
    @classmethod
    def _parse_string_as_name(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value


class ScheduleConfig(Section):
    """The length of a training run, which by default ends when its loss has converged."""

    epochs: int | None = Field(
        None,
        ge=1,
        description="Sets a fixed length: passes over all labeled frames"
        f" ({FIXED_EPOCHS} if only min_steps is set).",
    )
    min_steps: int | None = Field(
        None,
        ge=10,
        description=f"Sets a fixed length: minimum steps ({FIXED_MIN_STEPS} if only epochs is set)."
        " A step takes 8 frames, or 64 in classification.",
    )
    max_minutes: float | None = Field(
        None, gt=0, description="Time limit of one run's steps. The run is shortened to end within it."
    )

    @property
    def has_fixed_length(self) -> bool:
        return self.epochs is not None or self.min_steps is not None

    @property
    def max_seconds(self) -> float | None:
        return self.max_minutes and 60 * self.max_minutes

    def compute_step_count(self, frame_count: int, batch_size: int) -> int | None:
        """Return the length of a run on `frame_count` frames, or None if it ends at convergence."""
        if not self.has_fixed_length:
            return None
        epoch_steps = -(-(self.epochs or FIXED_EPOCHS) * frame_count // batch_size)
        return max(self.min_steps or FIXED_MIN_STEPS, epoch_steps)


class TrainingConfig(ScheduleConfig):
    """The `training` section."""

    automatic: bool = Field(True, description="Train automatically when there are enough new labels.")
    new_labels: int = Field(50, ge=1, description="Number of new labels that starts an automatic run.")
    ray: RayAddress | None = Field(None, description="A Ray cluster to train on, such as ray://host:10001.")


class GateConfig(Section):
    """The `gate` section."""

    promote: Literal["manual", "automatic"] = Field(
        "manual", description="How a model that passed is promoted: manual or automatic."
    )
    min_frames: int = Field(20, ge=1, description="Minimum validation frames for a verdict.")
    max_drop: float = Field(0.01, ge=0, le=1, description="Maximum decrease of the overall score.")
    max_class_drop: float = Field(0.1, ge=0, le=1, description="Maximum decrease of one class's score.")
    confidence: float = Field(
        0.95,
        ge=0.5,
        le=0.9999,
        description="Confidence level at which a decrease is significant. 0.5 allows no margin for noise.",
    )
    min_class_objects: int = Field(
        10, ge=1, description="Classes with fewer validation boxes (frames, in other tasks) are not checked."
    )
    sample_share: float = Field(
        0.2, ge=0, le=0.5, description="Without a validation set: fraction of the budget that samples one."
    )
    sample_frames: int = Field(100, ge=0, description="Maximum size of that sampled validation set.")


class CameraOptions(Section):
    """Overrides for one camera: its actual encoding, and the raw values of black and white."""

    encoding: str | None = None
    levels: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _validate_options(self) -> "CameraOptions":
        if self.levels and self.levels[0] >= self.levels[1]:
            raise ValueError(
                f"levels are black and then white, which must be higher, not {list(self.levels)}"
            )
        if self.encoding is not None:
            from fal_core.images import encodings  # imported late because it loads OpenCV

            if encodings.normalize_encoding(self.encoding) not in encodings.NAMES:
                raise ValueError(f"{self.encoding!r} is not an encoding of sensor_msgs, such as bayer_rggb8")
        return self


class RobotSettings(Section):
    """The `robot` section, in both the fleet's and each robot's config file."""

    cameras: Topics = Field(
        ["camera/image_raw"],
        min_length=1,
        max_length=MAX_CAMERAS,
        description="Image or CompressedImage topics. Relative names are under the robot's namespace.",
    )
    camera_options: dict[str, CameraOptions] = Field(
        {}, description="By topic: a camera's actual `encoding`, or its black and white `levels`."
    )
    max_rate: float | None = Field(
        None, gt=0, description="Maximum frames per second to run the model on, per camera."
    )
    min_score: float = Field(0.25, gt=0, le=1, description="Minimum confidence of a published box.")
    favored_classes: Names = Field(
        [], description="Frames in which the model predicts one of these classes have five times the value."
    )
    skip_poor_frames: bool = Field(True, description="Exclude blank and blurred frames from the cache.")
    cache_frames: int = Field(500, ge=1, le=MAX_CACHE_FRAMES, description="Maximum frames in the cache.")
    cache_megabytes: float = Field(500.0, gt=0, description="Maximum megabytes of JPEG in the cache.")
    sync_interval: float = Field(
        30.0, gt=0, description="Seconds between reports of cache changes. A large fleet reports less often."
    )
    daily_megabytes: float | None = Field(None, gt=0, description="Maximum megabytes to send per day (UTC).")
    upload_kilobytes_per_second: float | None = Field(None, ge=1, description="Maximum upload rate.")
    take_turns: bool = Field(True, description="Take turns over ROS when the cloud is on the ROS graph.")
    autostart: bool = Field(True, description="Configure and activate both lifecycle nodes at startup.")


class FleetConfig(Section):
    """The content of a fleet's `fal.yaml`."""

    server: ServerConfig = Field(ServerConfig(), description="The cloud's HTTP server.")
    storage: StorageConfig = Field(
        StorageConfig(), description="The storage backends. `fal copy` migrates between them."
    )
    rounds: RoundsConfig = Field(RoundsConfig(), description="When to pick frames, and how many.")
    strategy: StrategyConfig = Field(StrategyConfig(), description="Which frames to pick.")
    training: TrainingConfig = Field(
        TrainingConfig(), description="Retraining. By default, a run ends when its loss has converged."
    )
    gate: GateConfig = Field(GateConfig(), description="Comparing a new model with the deployed model.")
    robot: RobotSettings = Field(RobotSettings(), description="Copied into each new robot's config file.")


class CloudConnectionConfig(Section):
    """The `cloud` section of a robot's config file."""

    url: HttpUrl = Field(description="The cloud's URL.")
    public_key: Key = Field(description="Verifies the cloud's signature on rounds, actions and releases.")
    token: str = Field(pattern=r"^[\w-]+$", repr=False, description="Secret. Authenticates this robot.")
    key: Key = Field(description="Secret. Signs this robot's actions.")
    ca_certificate: str | None = Field(
        None, min_length=1, description="PEM text of the only CA to trust, instead of the system's CAs."
    )
    plain_http: bool = Field(
        False, description="Allow http:// to a non-loopback host, where a VPN encrypts the traffic."
    )

    @model_validator(mode="after")
    def _require_encryption(self) -> "CloudConnectionConfig":
        parts = urlsplit(self.url)
        if not (parts.scheme == "https" or is_loopback(parts.hostname or "") or self.plain_http):
            raise ValueError(f"{self.url} would send the token unencrypted; use https, or set plain_http")
        return self


class RobotConfig(Section):
    """The content of a robot's config file."""

    name: RobotName = Field(description="The name under which this robot is registered.")
    cloud: CloudConnectionConfig = Field(description="The cloud's URL, and the keys and token for it.")
    robot: RobotSettings = Field(RobotSettings(), description="ROS parameters override these.")

    @property
    def namespace(self) -> str:
        return get_robot_namespace(self.name)
