"""Alembic's environment, which runs migrations on the connection that `Store` provides."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
