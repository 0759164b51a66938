"""Labels of any kind, each model's task and acquisition settings, and each round's evaluations."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.alter_column("labels", "boxes", new_column_name="content")
    op.add_column("models", sa.Column("task", sa.String(), nullable=False, server_default="detection"))
    op.add_column("models", sa.Column("label_kind", sa.String(), nullable=False, server_default="boxes"))
    op.add_column("models", sa.Column("recipe", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("models", sa.Column("origin", sa.Integer()))
    op.add_column("rounds", sa.Column("evaluations", sa.BigInteger(), nullable=False, server_default="0"))
