"""A covering index for the queue, which the pre-labeler scans several times per second."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.drop_index("ix_frames_queue", "frames")
    op.create_index("ix_frames_queue", "frames", ["state", "priority", "purpose", "model"])
