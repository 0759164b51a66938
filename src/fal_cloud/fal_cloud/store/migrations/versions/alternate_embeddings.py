"""A second embedding per frame, for the canary's embedder version or the previous one."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    text = sa.String().with_variant(sa.String(collation="C"), "postgresql")
    op.add_column("frames", sa.Column("alternate_embedder", text, nullable=False, server_default=""))
    op.add_column("frames", sa.Column("alternate_vectors", sa.LargeBinary()))
    op.create_index("ix_frames_alternate", "frames", ["alternate_embedder", "embedder"])
