"""Complete the acquisition settings of models from schema 0001, and flag embedder versions for an update.

Models that are already stored may record the version of an earlier embedding method. Computing the current
one needs the model file, so `load_and_update_embedder` does it, once per model, and clears the flag.
A later change of the method needs a revision that sets the flag again.
"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

SCHEMA_0001_ACQUISITION = {"score": "default", "aggregate": None, "embedding": "features", "cache": "diverse"}


def upgrade() -> None:
    op.add_column(
        "models", sa.Column("embedder_outdated", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    models = sa.table("models", sa.column("recipe", sa.JSON()), sa.column("embedder_outdated", sa.Boolean()))
    op.execute(models.update().values(embedder_outdated=True))
    is_empty = sa.cast(models.c.recipe, sa.String()) == "{}"
    op.execute(models.update().where(is_empty).values(recipe=SCHEMA_0001_ACQUISITION))
