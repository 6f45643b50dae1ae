"""The `tls` tables, of the listener and of whatever the node calls."""

from typing import Annotated, Self

from pydantic import BeforeValidator, model_validator

from cxr_node.settings.fields import AbsolutePath, Host, Port, Secret, Section


class Identity(Section):
    """A certificate chain in PEM. Its key is in `private_key`, or else in the same file."""

    certificate: AbsolutePath | None = None
    private_key: AbsolutePath | None = None
    key_password: Secret | None = None

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.private_key and not self.certificate:
            raise ValueError("private_key needs a certificate")
        return self


class ClientTls(Identity):
    """How the node verifies a peer that it calls, and identifies itself to it."""

    ca: AbsolutePath | None = None  # Trusted in place of the system's authorities.
    server_name: Host | None = None  # What the certificate must name, if not the host.
    verify: bool = True


class ServerTls(Identity):
    """How the listener identifies itself, and verifies its callers."""

    certificate: AbsolutePath
    client_ca: AbsolutePath | None = None  # With it, every caller needs a certificate.
    port: Port | None = None  # With it, the listener's own port stays unencrypted.


def _switch(value: object) -> object:
    return ({} if value else None) if isinstance(value, bool) else value


OptionalTls = Annotated[ClientTls | None, BeforeValidator(_switch)]  # `tls = true` is enough.
