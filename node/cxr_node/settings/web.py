"""The [web] section."""

from cxr_node.settings.fields import Host, Port, Section


class WebSettings(Section):
    host: Host = "127.0.0.1"
    port: Port = 8080
