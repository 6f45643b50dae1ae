"""The [web] section."""

import socket
from typing import Self

from pydantic import Field, model_validator

from cxr_node.settings.fields import AbsolutePath, Host, Port, Section


class WebSettings(Section):
    """The web server's address, sessions and background jobs."""

    host: Host = "127.0.0.1"
    port: Port = 8080
    public_url: str | None = Field(None, pattern=r"^https?://[^/\s]+/?$")
    certificate: AbsolutePath | None = None
    private_key: AbsolutePath | None = None
    behind_proxy: bool = False  # One reverse proxy, whose X-Forwarded headers are believed.
    idle_minutes: float = Field(30, gt=0, le=7 * 24 * 60)
    session_hours: float = Field(12, gt=0, le=30 * 24)
    datasets_dir: AbsolutePath | None = None
    run_jobs: bool = True  # False leaves training and validation to `cxr-triage trainer`.

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.private_key and not self.certificate:
            raise ValueError("private_key needs a certificate")
        return self

    @property
    def url(self) -> str:
        """Where a browser finds the node, with no slash at the end."""
        if self.public_url:
            return self.public_url.rstrip("/")
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        scheme = "https" if self.certificate else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{self.port}"
