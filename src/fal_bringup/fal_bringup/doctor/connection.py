"""Checks of the cloud's address, and of a robot's token and version."""

import ssl
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

import httpx

from fal_bringup.doctor.finding import Finding
from fal_core.config.schema import CloudConnectionConfig, ServerConfig, is_loopback
from fal_core.version import VERSION
from fal_robot.sync.client import CloudClient, CloudError

TIMEOUT_SECONDS = 10
REISSUE_FIX = "On the cloud, run `fal robots revoke` and `fal robots add`, and copy the new file here."


def check_robot_connection(connection: CloudConnectionConfig) -> Iterator[Finding]:
    """Check that the cloud is reachable, accepts the robot's token, and runs the same version."""
    yield (address_finding := _check_address(connection.url, connection.ca_certificate))
    if address_finding.status == "failed":
        return
    try:
        version_info = CloudClient(connection).get_version()
    except CloudError as error:
        is_unauthorized = error.status == HTTPStatus.UNAUTHORIZED
        fix = REISSUE_FIX if is_unauthorized else "A proxy must forward all of /api to the cloud."
        yield Finding("token", "failed", f"Authentication failed: {error}.", fix)
        return
    yield Finding("token", "ok", f"The cloud identifies this robot as {version_info['robot']}.")
    if version_info["version"] == VERSION:
        yield Finding("version", "ok", f"Both run fal {VERSION}.")
    else:
        description = f"The cloud runs fal {version_info['version']}, and this robot {VERSION}."
        yield Finding("version", "warning", description, "Install one version on both, the cloud first.")


def check_cloud_connection(server: ServerConfig, fleet_directory: Path) -> Iterator[Finding]:
    """Check that the cloud responds at the address in `server`."""
    ca_certificate = (
        (fleet_directory / server.tls_authority).read_text("latin-1") if server.tls_authority else None
    )
    yield _check_address(server.address, ca_certificate)


def _check_address(url: str, ca_certificate: str | None) -> Finding:
    def build_failure(problem: str, fix: str) -> Finding:
        return Finding("address", "failed", f"{url} {problem}.", fix)

    try:
        ssl_context = ssl.create_default_context(cadata=ca_certificate)
    except (ssl.SSLError, TypeError):
        return build_failure("cannot be trusted, because the CA certificate is corrupt", REISSUE_FIX)
    try:
        response = httpx.get(
            f"{url.rstrip('/')}/health",
            verify=ssl_context,
            timeout=TIMEOUT_SECONDS,
            trust_env=not is_loopback(httpx.URL(url).host),
        )
    except httpx.HTTPError as error:
        return build_failure(
            f"is unreachable: {error or 'timed out'}", _suggest_fix(str(error), httpx.URL(url).host)
        )
    if response.is_success and response.text.replace(" ", "") == '{"status":"ok"}':
        return Finding("address", "ok", f"The cloud responds at {url}.")
    if response.is_server_error:
        return build_failure(
            f"responds with status {response.status_code}", "Read the log of the cloud, and of its proxy."
        )
    return build_failure(
        "responds, but is not a fal cloud", "Check the port, and that no sign-in page intercepts requests."
    )


def _suggest_fix(problem: str, host: str) -> str:
    if "mismatch" in problem:
        return f"On the cloud, run `fal certificate` with {host} among its addresses, and restart it."
    if "has expired" in problem or "not yet valid" in problem:
        return "Set this machine's clock, or renew the cloud's certificate."
    if "CERTIFICATE_VERIFY_FAILED" in problem:
        return f"The certificate is from another authority. {REISSUE_FIX}"
    if "SSL" in problem:
        return "That port has no TLS. Restart the cloud after `fal certificate`."
    return "Start the cloud, and check the address and firewalls. `fal certificate` opens it to the network."
