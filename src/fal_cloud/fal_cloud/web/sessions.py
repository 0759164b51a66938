"""Browser authentication: single-use sign-in links, and the sessions that they create."""

import hmac
import secrets
import time

from fal_cloud.fleet import Fleet
from fal_cloud.store.queries import sessions as session_queries
from fal_cloud.store.schema import SessionRow

ADDRESS_FILE_NAME = "cloud.address"  # written by a running cloud, which may use another config file
LINK_SECONDS = 12 * 3600
SESSION_SECONDS = 30 * 86_400


def create_sign_in_link(fleet: Fleet) -> str:
    """Return a single-use sign-in URL, which can be created while the cloud is stopped.

    The secret is in the URL's fragment, which a browser does not send to any server.
    """
    address_file = fleet.directory / ADDRESS_FILE_NAME
    address = address_file.read_text() if address_file.exists() else fleet.config.server.address
    return f"{address.rstrip('/')}/#sign-in={_issue_secret(fleet, 'link', LINK_SECONDS)}"


def is_operator_token(fleet: Fleet, token: str) -> bool:
    """Compare `token` with the operator token in constant time."""
    return secrets.compare_digest(token.encode(errors="replace"), fleet.operator_token.encode())


def sign_in(fleet: Fleet, secret: str) -> str | None:
    """Return a new session's cookie, or None unless `secret` is a link's secret or the operator token."""
    is_link = _is_valid(fleet, "link", secret) and _revoke_secret(fleet, "link", secret)
    return (
        _issue_secret(fleet, "session", SESSION_SECONDS)
        if is_link or is_operator_token(fleet, secret)
        else None
    )


def is_signed_in(fleet: Fleet, cookie: str) -> bool:
    """Return whether `cookie` identifies an unexpired session."""
    return _is_valid(fleet, "session", cookie)


def sign_out(fleet: Fleet, cookie: str) -> None:
    """Revoke the session that `cookie` identifies."""
    _revoke_secret(fleet, "session", cookie)


def get_cookie_name(fleet: Fleet) -> str:
    """Return a name that is unique to `fleet`, since cookies are shared by all ports of a host."""
    return f"fal-{_compute_digest(fleet, 'cookie', '')[:8]}"


def _issue_secret(fleet: Fleet, scope: str, lifetime_seconds: float) -> str:
    secret, now = secrets.token_urlsafe(24), time.time()
    with fleet.store.write() as session:
        session_queries.delete_expired_sessions(session, now)
        session.add(
            SessionRow(digest=_compute_digest(fleet, scope, secret), expires_at=now + lifetime_seconds)
        )
    return secret


def _is_valid(fleet: Fleet, scope: str, secret: str) -> bool:
    with fleet.store.read() as session:
        row = session.get(SessionRow, _compute_digest(fleet, scope, secret))
        return row is not None and row.expires_at > time.time()


def _revoke_secret(fleet: Fleet, scope: str, secret: str) -> bool:
    with fleet.store.write() as session:
        if row := session.get(SessionRow, _compute_digest(fleet, scope, secret)):
            session.delete(row)
        return row is not None


def _compute_digest(fleet: Fleet, scope: str, secret: str) -> str:
    # Keyed by the operator token, so that changing it revokes every session and link.
    message = f"{scope} {secret}".encode(errors="replace")
    return hmac.new(fleet.operator_token.encode(), message, "sha256").hexdigest()
