"""A fleet's private certificate authority (CA), and the server certificate that it signs."""

import ipaddress
import re
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fal_core.config.files import patch_config_text, read_config, validate_config
from fal_core.config.schema import FleetConfig, ServerConfig, is_loopback
from fal_core.errors import InputError
from fal_core.utils.files import write_durably

CA_CERTIFICATE_PATH = Path("secrets/authority.pem")
CA_KEY_PATH = Path("secrets/authority.key")
SERVER_CERTIFICATE_PATH = Path("secrets/server.pem")
SERVER_KEY_PATH = Path("secrets/server.key")
MAX_ADDRESSES = 50
HOST_NAME_PATTERN = re.compile(r"(?=.{1,253}$)([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*(?!\d+$)[a-z0-9-]{1,63}")
# A robot with no RTC battery boots in 1970, and an unnoticed expiry date must not stop a fleet.
VALID_FROM = datetime(1970, 1, 1, tzinfo=timezone.utc)
VALID_UNTIL = datetime(2099, 12, 31, tzinfo=timezone.utc)
PEM = serialization.Encoding.PEM


def enable_tls(config_path: Path, addresses: Sequence[str]) -> ServerConfig:
    """Issue a certificate for `addresses`, and set `server.url` in `config_path` to the first of them."""
    fleet_directory, server = config_path.parent, read_config(FleetConfig, config_path).server
    if server.tls_certificate not in (None, SERVER_CERTIFICATE_PATH):
        raise InputError(
            f"{config_path} specifies a certificate of your own; to replace it, remove server.tls_*"
        )
    if len(addresses) > MAX_ADDRESSES:
        raise InputError(f"a certificate takes up to {MAX_ADDRESSES} addresses, not {len(addresses)}")
    names = [_parse_address(address) for address in addresses]
    primary_address = str(names[0].value)
    wildcard_host, url_host = (
        ("::", f"[{primary_address}]") if ":" in primary_address else ("0.0.0.0", primary_address)
    )
    changes = {
        "host": wildcard_host
        if is_loopback(server.host) and not is_loopback(primary_address)
        else server.host,
        "url": f"https://{url_host}:{server.port}",
        "tls_certificate": str(SERVER_CERTIFICATE_PATH),
        "tls_key": str(SERVER_KEY_PATH),
        "tls_authority": str(CA_CERTIFICATE_PATH),
    }
    server = validate_config(ServerConfig, server.model_dump() | changes, "the new server settings")
    _issue_certificate(fleet_directory, [*names, *map(_parse_address, ("localhost", "127.0.0.1", "::1"))])
    write_durably(config_path.resolve(), patch_config_text(config_path.read_bytes(), "server", changes))
    return server


def get_fingerprint(fleet_directory: Path) -> str:
    """Return the SHA-256 fingerprint of the server certificate in hexadecimal, as browsers show it."""
    certificate = x509.load_pem_x509_certificate((fleet_directory / SERVER_CERTIFICATE_PATH).read_bytes())
    return certificate.fingerprint(hashes.SHA256()).hex()


def _parse_address(address: str) -> x509.IPAddress | x509.DNSName:
    host = address.strip().strip("[]").rstrip(".").lower()
    try:
        if not (address_object := ipaddress.ip_address(host)).is_unspecified and "%" not in host:
            return x509.IPAddress(address_object)
    except ValueError:
        if HOST_NAME_PATTERN.fullmatch(host):
            return x509.DNSName(host)
    raise InputError(
        f"{address!r} is not an address that a robot can reach; give a host name or an IP address,"
        " with no https:// and no port"
    )


def _issue_certificate(fleet_directory: Path, names: list[x509.IPAddress | x509.DNSName]) -> None:
    ca_certificate, ca_key = _load_or_create_ca(fleet_directory)
    key = _load_or_create_key(fleet_directory / SERVER_KEY_PATH)
    certificate = (
        _start_certificate(_build_subject("fal cloud"), key, ca_certificate.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(dict.fromkeys(names)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False)
        .sign(ca_key, hashes.SHA256())
    )
    write_durably(fleet_directory / SERVER_CERTIFICATE_PATH, certificate.public_bytes(PEM), private=False)


def _load_or_create_ca(fleet_directory: Path) -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
    """Create the CA only once, so that robots' config files stay valid for a new server certificate."""
    if (fleet_directory / CA_CERTIFICATE_PATH).exists() and not (fleet_directory / CA_KEY_PATH).exists():
        raise InputError(
            f"{fleet_directory / CA_KEY_PATH} is missing; restore it, or remove {CA_CERTIFICATE_PATH} and add"
            " all robots again"
        )
    key, subject = _load_or_create_key(fleet_directory / CA_KEY_PATH), _build_subject("fal fleet authority")
    if not (fleet_directory / CA_CERTIFICATE_PATH).exists():
        key_usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        ca_certificate = (
            _start_certificate(subject, key, subject)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(key_usage, critical=True)
            .sign(key, hashes.SHA256())
        )
        write_durably(fleet_directory / CA_CERTIFICATE_PATH, ca_certificate.public_bytes(PEM), private=False)
    try:
        return x509.load_pem_x509_certificate((fleet_directory / CA_CERTIFICATE_PATH).read_bytes()), key
    except ValueError:
        raise InputError(
            f"{fleet_directory / CA_CERTIFICATE_PATH} is corrupt; restore it from a backup"
        ) from None


def _load_or_create_key(path: Path) -> Any:
    if not path.exists():
        key = ec.generate_private_key(ec.SECP256R1())
        write_durably(
            path, key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
    try:
        return serialization.load_pem_private_key(path.read_bytes(), None)
    except (TypeError, ValueError):
        raise InputError(f"{path} is corrupt; restore it from a backup") from None


def _build_subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _start_certificate(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, issuer: x509.Name
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(VALID_FROM)
        .not_valid_after(VALID_UNTIL)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
