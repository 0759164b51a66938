"""The classes that each label covers, and the remaining time of a training job.

The coverage of stored labels depends on the classes in model files, so `fill_missing_coverage` infers it.
"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    text = sa.String().with_variant(sa.String(collation="C"), "postgresql")
    op.add_column("labels", sa.Column("coverage", text))
    op.execute("UPDATE labels SET coverage = 'unknown'")
    op.add_column("jobs", sa.Column("remaining_seconds", sa.Double()))
