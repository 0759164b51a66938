"""Parsing database, bucket and Ray addresses. No error quotes an address, since it may hold a password."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

DATABASE_URL_FORMAT = "postgresql://user:password@host:5432/name"
BUCKET_URL_FORMAT = "s3://key:secret@bucket/prefix?endpoint=https://host&region=name"
RAY_ADDRESS_FORMAT = "ray://host:10001, or host:6379 on one of the cluster's machines"


@dataclass(frozen=True)
class Address:
    """The components of a URL, percent-decoded."""

    redacted_url: str  # without the user and password
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)
    host: str | None
    port: int | None
    path: str
    options: dict[str, str]


def parse_database_address(url: str) -> Address:
    """Parse a PostgreSQL `url`. Raises ValueError if it is malformed."""
    address = _parse_url(url, ("postgresql", "postgres"), DATABASE_URL_FORMAT)
    if not address.path:
        raise ValueError(f"the URL names no database; it must look like {DATABASE_URL_FORMAT}")
    return address


def parse_bucket_address(url: str) -> Address:
    """Parse an S3 `url`, whose host is the bucket. Raises ValueError if it is malformed."""
    address = _parse_url(url, ("s3",), BUCKET_URL_FORMAT)
    if not address.host or address.port or not address.options.keys() <= {"endpoint", "region"}:
        raise ValueError(f"the URL must look like {BUCKET_URL_FORMAT}")
    if bool(address.user) != bool(address.password):
        raise ValueError("give both the key and the secret, or neither")
    if not address.options.get("endpoint", "https://").startswith(("http://", "https://")):
        raise ValueError("the endpoint must start with https:// or http://")
    return address


def parse_ray_address(address: str) -> tuple[str, int]:
    """Return the host and port of a Ray `address`. Raises ValueError if it is malformed."""
    parsed = _parse_url(address if "://" in address else f"ray://{address}", ("ray",), RAY_ADDRESS_FORMAT)
    if not (parsed.host and parsed.port) or parsed.user or parsed.password or parsed.path or parsed.options:
        raise ValueError(f"the URL must look like {RAY_ADDRESS_FORMAT}")
    return parsed.host, parsed.port


def has_password(url: str | None) -> bool:
    """Return whether `url` has a password before its host."""
    return ":" in (url or "").partition("://")[2].rpartition("@")[0]


def _parse_url(url: str, schemes: tuple[str, ...], expected_format: str) -> Address:
    scheme, _, rest = url.strip().partition("://")
    if "password=" in rest:
        raise ValueError(f"the password goes before the host, as in {expected_format}")
    # Splitting at the last @ allows an unescaped / ? # or @ in a secret.
    credentials, _, location = rest.rpartition("@")
    user, _, password = (unquote(part) or None for part in credentials.partition(":"))
    try:
        parts = urlsplit(f"//{location}")
        port, options = parts.port, dict(parse_qsl(parts.query, keep_blank_values=True))
    except ValueError:
        scheme = ""
    if scheme not in schemes:
        raise ValueError(f"the URL must look like {expected_format}")
    path = unquote(parts.path).strip("/")
    return Address(f"{scheme}://{location}", user, password, parts.hostname, port, path, options)
