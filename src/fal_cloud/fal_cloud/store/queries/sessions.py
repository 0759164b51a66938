"""Queries on browser sessions and sign-in links."""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from fal_cloud.store.schema import SessionRow


def delete_expired_sessions(session: Session, now: float) -> None:
    """Delete the browser sessions and sign-in links that expired before `now`, in Unix seconds."""
    session.execute(delete(SessionRow).where(SessionRow.expires_at < now))
