"""Finds a fleet's secrets, and files that leak them."""

import stat

from fal_core.config.files import read_config
from fal_core.config.schema import RobotConfig


def collect_secrets(fleet_directory, robot_files):
    """Map each secret to the only file that may contain it."""
    secrets = {}
    for path in fleet_directory.glob("secrets/*"):
        lines = path.read_text().splitlines()
        if "PRIVATE KEY" in lines[0]:
            secrets[lines[2]] = path  # the line before it is mostly the same in all keys
        elif "CERTIFICATE" not in lines[0]:
            secrets[lines[0]] = path
    for path in robot_files:
        cloud = read_config(RobotConfig, path).cloud
        secrets |= dict.fromkeys([cloud.token, cloud.key], path)
    return secrets


def find_leaks(secrets, files):
    """Return `files` that contain another file's secret, and secret files whose mode is not 0600."""
    leaks = {path for path in secrets.values() if stat.S_IMODE(path.stat().st_mode) != 0o600}
    for path in files:
        data = path.read_bytes()
        if any(secret.encode() in data for secret, owner in secrets.items() if owner != path):
            leaks.add(path)
    return leaks
