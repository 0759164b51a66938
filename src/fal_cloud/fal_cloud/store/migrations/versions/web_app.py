"""Sessions, leases, deletions, former class names, canaries, and the columns that the web app shows."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    required_columns: list[tuple[str, str, sa.types.TypeEngine, str]] = [
        ("classes", "former_names", sa.JSON(), "[]"),
        ("robots", "uplink_bytes", sa.BigInteger(), "0"),
        ("robots", "cache_bytes", sa.BigInteger(), "0"),
        ("robots", "frame_rate", sa.Double(), "0"),
        ("robots", "erased", sa.BigInteger(), "0"),
        ("requests", "reason", sa.String(), ""),
        ("frames", "reason", sa.String(), ""),
        ("frames", "leased_by", sa.String(), ""),
        ("frames", "taken_at", sa.Double(), "0"),
        ("releases", "canary_robots", sa.JSON(), "[]"),
    ]
    for table, name, column_type, default in required_columns:
        op.add_column(table, sa.Column(name, column_type, nullable=False, server_default=default))
    op.add_column("frames", sa.Column("exported", sa.JSON()))
    op.add_column("releases", sa.Column("canary", sa.Integer()))
    op.add_column("models", sa.Column("comparison", sa.JSON()))
    op.drop_column("models", "scored_through")
    op.execute(
        "UPDATE frames SET taken_at = CASE WHEN stamp_ns / 1e9 BETWEEN 946684800 AND stored_at + 86400"
        " THEN stamp_ns / 1e9 ELSE stored_at END"
    )
    op.create_index("ix_frames_by_date", "frames", ["taken_at", "id", "state", "purpose", "robot"])
    op.create_index("ix_frames_map", "frames", ["state", "embedder", "id"])
    op.create_index("ix_frames_totals", "frames", ["round", "state", "purpose", "stored_at", "size"])
    op.create_table(
        "sessions",
        sa.Column("digest", sa.String(), primary_key=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "deleted_frames",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("has_files", sa.Boolean(), nullable=False, index=True),
    )
    op.create_table(
        "erasures",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("robot", sa.String()),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
    )
