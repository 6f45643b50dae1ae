"""`cxr-triage users`: who may use the admin UI and its API."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cxr_cli.existing_site import open_existing_site
from cxr_cli.site import ConfigFile, actor

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

app = typer.Typer(help="Manage users and API tokens.", no_args_is_help=True, rich_markup_mode=None)

Role = Literal["viewer", "reviewer", "admin"]
PasswordStdin = Annotated[
    bool,
    typer.Option("--password-stdin", help="Read a password from standard input, and make no link."),
]


@contextmanager
def _changing(config: Path | None) -> Iterator[Session]:
    _, store = open_existing_site(config)
    with store.db.write() as session:
        yield session


@app.command("list")
def list_users(config: ConfigFile = None) -> None:
    """Show each user and token."""
    from cxr_node.store import credentials, users

    _, store = open_existing_site(config)
    with store.db.read() as session:
        for user in users.everyone(session):
            state = "disabled" if user.disabled else "" if user.password_hash else "no password yet"
            typer.echo(f"{user.actor:32} {user.role:9} {state}".rstrip())
        for token in credentials.tokens(session):
            typer.echo(f"token:{token.name:26} {token.role:9} until {token.expires_at:%Y-%m-%d}")


@app.command()
def add(
    name: str,
    role: Role = "viewer",
    password_stdin: PasswordStdin = False,
    config: ConfigFile = None,
) -> None:
    """Add a user, and print the one-time link by which they choose a password."""
    _give_access(config, name, role, password_stdin)


@app.command()
def reset(name: str, password_stdin: PasswordStdin = False, config: ConfigFile = None) -> None:
    """End a user's password and sessions, and print a new one-time link."""
    _give_access(config, name, None, password_stdin)


def _give_access(config: Path | None, name: str, role: Role | None, password_stdin: bool) -> None:
    from cxr_node.store import users
    from cxr_node.store.admin_tables import UserRole

    settings, store = open_existing_site(config)
    hashed = password_stdin and users.hash_password(sys.stdin.readline().rstrip("\r\n"), name)
    with store.db.write() as session:
        if role:
            secret = users.invite(session, actor(), name, UserRole(role))
        else:
            secret = users.reset(session, actor(), name)
        if hashed:
            users.set_password(session, actor(), users.named(session, name), hashed)
    typer.echo(f"{name} can sign in" if hashed else f"{settings.web.url}/welcome/{secret}")


@app.command()
def change(
    name: str,
    role: Role | None = None,
    disabled: Annotated[bool | None, typer.Option("--disable/--enable")] = None,
    config: ConfigFile = None,
) -> None:
    """Change a user's role, or disable or enable them."""
    from cxr_node.store import users
    from cxr_node.store.admin_tables import UserRole

    if role is None and disabled is None:
        raise typer.BadParameter("give --role, --disable or --enable")
    with _changing(config) as session:
        users.change(session, actor(), name, role=role and UserRole(role), disabled=disabled)


@app.command()
def token(
    name: str,
    role: Role = "viewer",
    days: Annotated[int, typer.Option(min=1, max=3650, help="Until it expires.")] = 365,
    config: ConfigFile = None,
) -> None:
    """Print a new API token. It cannot be shown again."""
    from cxr_node.store import credentials
    from cxr_node.store.admin_tables import UserRole

    with _changing(config) as session:
        secret = credentials.create_token(session, actor(), name, UserRole(role), days)
    typer.echo(secret)


@app.command()
def revoke(name: str, config: ConfigFile = None) -> None:
    """Revoke an API token."""
    from cxr_node.store import credentials

    with _changing(config) as session:
        credentials.revoke_token(session, actor(), name)
