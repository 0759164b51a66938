"""The fleet's identity, erasure ids that a copy can advance, and the column types for PostgreSQL."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

NONPORTABLE_COLUMNS = """
    SELECT table_name, column_name, data_type FROM information_schema.columns
    WHERE table_schema = current_schema()
        AND (data_type = 'integer' OR data_type = 'character varying' AND collation_name IS NULL)
"""


def upgrade() -> None:
    fleet = op.create_table(
        "fleet",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("has_bucket", sa.Boolean(), nullable=False),
        sa.Column("is_unused_copy", sa.Boolean(), nullable=False),
    )
    if op.get_bind().scalar(sa.text("SELECT count(*) FROM models")):
        op.bulk_insert(fleet, [{"id": secrets.token_hex(16), "has_bucket": False, "is_unused_copy": False}])
    if op.get_bind().dialect.name == "sqlite":
        with op.batch_alter_table("erasures", recreate="always", table_kwargs={"sqlite_autoincrement": True}):
            pass
    else:
        _convert_postgres_columns(op.get_bind())


def _convert_postgres_columns(connection: sa.Connection) -> None:
    """Make every integer 64-bit and sort text bytewise, as SQLite does. Later revisions must declare both."""
    quote = connection.dialect.identifier_preparer.quote
    for table, column, data_type in connection.execute(sa.text(NONPORTABLE_COLUMNS)).all():
        new_type = "bigint" if data_type == "integer" else 'varchar COLLATE "C"'
        connection.exec_driver_sql(f"ALTER TABLE {quote(table)} ALTER {quote(column)} TYPE {new_type}")
        if sequence := connection.scalar(sa.select(sa.func.pg_get_serial_sequence(table, column))):
            connection.exec_driver_sql(f"ALTER SEQUENCE {sequence} AS bigint")
