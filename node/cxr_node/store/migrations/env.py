"""Alembic's entry point. `Database.migrate` supplies the connection and its transaction."""

from alembic import context

from cxr_node.store.tables import Table

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Table.metadata,
    render_as_batch=True,
)
context.run_migrations()
