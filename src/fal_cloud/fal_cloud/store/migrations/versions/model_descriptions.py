"""Each model's architecture, image size, provenance, known classes and notes.

The architecture and image size of a stored model are in its file, so `fill_missing_architectures` reads them.
"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    text = sa.String().with_variant(sa.String(collation="C"), "postgresql")
    op.add_column("models", sa.Column("architecture", text))
    op.add_column("models", sa.Column("image_size", sa.BigInteger().with_variant(sa.Integer(), "sqlite")))
    op.add_column("models", sa.Column("known_classes", sa.JSON()))
    op.add_column("models", sa.Column("provenance", text, nullable=False, server_default=""))
    op.add_column("models", sa.Column("notes", sa.JSON(), nullable=False, server_default="[]"))
