"""The Flask application."""

from flask import Flask

from cxr_admin_ui import probes
from cxr_node.settings import Settings
from cxr_node.store import Store


def create_app(settings: Settings, store: Store) -> Flask:
    app = Flask(__name__)
    app.register_blueprint(probes.blueprint(settings, store))
    return app
