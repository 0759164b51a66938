"""Fleet membership: robot tokens, presence and traffic."""

import hashlib
import secrets
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from fal_cloud.errors import NotFoundError
from fal_cloud.fleet import Fleet
from fal_cloud.store import Session
from fal_cloud.store.queries import requests as request_queries
from fal_cloud.store.queries import robots as robot_queries
from fal_cloud.store.queries import rounds as round_queries
from fal_cloud.store.queries import sketches as sketch_queries
from fal_cloud.store.queries.robots import get_active_names
from fal_cloud.store.schema import RobotRow
from fal_core.config.files import validate_config, write_config
from fal_core.config.schema import RobotConfig
from fal_core.errors import InputError
from fal_core.fleet import protocol, signing
from fal_core.fleet.rounds import MAX_TURNS

PRESENCE_TIMEOUT_SECONDS = protocol.LONG_POLL_SECONDS + 15
MAX_ROBOTS = MAX_TURNS


class TrafficKey(NamedTuple):
    """The robot and the round to which received bytes are attributed."""

    robot: str
    for_next_round: bool  # the round that has not opened yet, rather than the latest


def register_robot(fleet: Fleet, name: str, config_path: Path) -> RobotConfig:
    """Add a robot, and write its config to `config_path`. The cloud stores neither secret of that file."""
    server = fleet.config.server
    if server.url is None and (server.behind_proxy or server.host in ("0.0.0.0", "::")):
        raise InputError("set server.url in fal.yaml to the address that robots reach the cloud at")
    cloud = {
        "url": server.address,
        "public_key": signing.derive_public_key(fleet.key),
        "token": secrets.token_urlsafe(24),
        "key": signing.generate_signing_key(),
        "ca_certificate": server.tls_authority and _read_certificates(fleet.directory / server.tls_authority),
    }
    values = {"name": name, "cloud": cloud, "robot": fleet.config.robot}
    config = validate_config(RobotConfig, values, "new robot")
    with fleet.store.write() as session:
        names = get_active_names(session)
        if name in names:
            raise InputError(f"the fleet already has a robot named {name}; revoke it to issue a new file")
        if len(names) >= MAX_ROBOTS:
            raise InputError(f"the fleet is at the limit of {MAX_ROBOTS} robots")
        public_key = signing.derive_public_key(config.cloud.key)
        session.merge(
            RobotRow(name=name, token_digest=_hash_token(config.cloud.token), public_key=public_key)
        )
        write_config(config_path, config)
    return config


def revoke_robot(session: Session, name: str) -> None:
    """Invalidate the robot's token, and discard its sketch."""
    if (robot := session.get(RobotRow, name)) is None:
        raise NotFoundError(f"the fleet has no robot named {name}")
    robot.token_digest, robot.on_graph = None, False
    discard_sketch(session, robot)


def discard_sketch(session: Session, robot: RobotRow) -> None:
    """Delete the robot's sketch and mark its requests lost, so that other offers replace them."""
    robot.revision += 1
    robot.cache_bytes = 0
    sketch_queries.delete_sketch(session, robot.name)
    request_queries.mark_all_lost(session, robot.name)


def mark_robot_offline(session: Session, name: str) -> None:
    """Discard the sketch of the robot `name` and clear its presence. An unknown name is ignored."""
    if robot := session.get(RobotRow, name):
        discard_sketch(session, robot)
        robot.on_graph, robot.problem, robot.last_contact = False, "", None


def authenticate_robot(session: Session, token: str) -> str | None:
    """Return the name of the robot that has `token`, or None if the token is unknown or revoked."""
    return robot_queries.find_name_by_token(session, _hash_token(token))


def is_present(robot: RobotRow, now: float) -> bool:
    """Return whether the robot is not revoked and made contact within `PRESENCE_TIMEOUT_SECONDS`."""
    return robot.token_digest is not None and now - (robot.last_contact or 0) < PRESENCE_TIMEOUT_SECONDS


def count_present_robots(session: Session) -> int:
    """Count the robots that made contact within `PRESENCE_TIMEOUT_SECONDS`."""
    return robot_queries.count_contacted_since(session, time.time() - PRESENCE_TIMEOUT_SECONDS)


def can_take_turns(robot: RobotRow, now: float) -> bool:
    """Return whether the robot is present and on the fleet's ROS graph."""
    return robot.on_graph and is_present(robot, now)


def can_upload(robot: RobotRow, now: float) -> bool:
    """Return whether the robot is present and has not paused its uploads."""
    return is_present(robot, now) and not robot.holding


def record_traffic(session: Session, sizes: Mapping[TrafficKey, int]) -> None:
    """Add the byte counts in `sizes` to each robot's and round's total, and update `last_contact`."""
    if not sizes:
        return
    robot_queries.record_contacts(session, ((key.robot, size) for key, size in sizes.items()), time.time())
    latest_round_id = round_queries.get_latest_round_id(session)
    bytes_by_round = Counter[int]()
    for key, size in sizes.items():
        bytes_by_round[latest_round_id + key.for_next_round] += size
    robot_queries.add_round_traffic(session, bytes_by_round)


def _read_certificates(path: Path) -> str:
    """Return the PEM certificates in `path`, without any private key that the file also holds."""
    try:
        certificates = x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise InputError(f"server.tls_authority: {path} holds no PEM certificate") from None
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in certificates)


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
