"""The application in this process, and people and programs who use it."""

import csv
import html
import io
import json
import re
import uuid
from datetime import timedelta

from flask.testing import FlaskClient
from sqlalchemy import select
from werkzeug.security import generate_password_hash

from cxr_admin_ui.app import create_app
from cxr_admin_ui.site import Site
from cxr_admin_ui.web.documented import labels_in
from cxr_models.findings import Threshold, with_thresholds
from cxr_models.reading import Reading
from cxr_node.status import Status
from cxr_node.store import credentials, policies, reviews, users
from cxr_node.store.admin_tables import User, UserRole
from cxr_node.store.sign_in import open_session
from cxr_node.store.tables import AuditEntry, Case, now
from cxr_worker.analysis import case_records
from cxr_worker.analysis.outcome import Outcome

PASSWORD = "lantern orchard nine"
MARKUP = "\"'><script>alert(1)</script>{{7*7}}"
CALLER = "=<script>"
_QUICK_HASH = generate_password_hash(PASSWORD, "pbkdf2:sha256:1")


class Client(FlaskClient):
    def submit(self, path, **fields):
        """Post a form as its page would, and follow where that leads."""
        page = self.get("/login", follow_redirects=True)
        fields["csrf_token"] = re.search(r'name="csrf_token" value="([^"]+)', page.text)[1]
        referrer = {"Referer": page.request.url}
        return self.post(path, data=fields, headers=referrer, follow_redirects=True)

    def sign_in(self, name, password=PASSWORD):
        return self.submit("/login", name=name, password=password)

    @property
    def is_signed_in(self):
        return self.get("/session", headers={"X-Refresh": "1"}).status_code == 204


class Web:
    def __init__(self, site):
        self.site, self.db = site, site.store.db
        self.node = Site.of(site.settings, site.store)
        self.app = create_app(self.node)
        self.app.test_client_class, self.app.testing = Client, True

    def stranger(self, address="127.0.0.1"):
        client = self.app.test_client()
        client.environ_base["REMOTE_ADDR"] = address
        return client

    def user(self, role, name=None):
        """Signed in, and named after the role unless told otherwise."""
        client, name = self.stranger(), name or role
        with self.db.write(durable=False) as session:
            user = session.scalar(select(User).filter_by(name=name))
            if user is None:
                user = users.add(session, "test", name, UserRole(role))
                user.password_hash = _QUICK_HASH
            secret = open_session(session, user, timedelta(hours=1), "127.0.0.1")
        with client.session_transaction() as cookie:
            cookie["_user_id"] = secret
        return client

    def program(self, role="admin", token=None):
        if token is None:
            with self.db.write(durable=False) as session:
                name = uuid.uuid4().hex
                token = credentials.create_token(session, "test", name, UserRole(role), 1)
        client = self.stranger()
        client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
        return client

    @property
    def policy(self):
        with self.db.read() as session:
            return policies.current(session)

    def trail(self, action):
        """The actor and details of each entry."""
        entries = self.site.rows(AuditEntry, AuditEntry.action == action)
        return [(entry.actor, json.loads(entry.details)) for entry in entries]

    def add_cases(self, cases):
        """Each is a dictionary of columns, and may have a `score`, a `label` and `days_ago`.

        The score is of pneumonia alone, and is flagged from 0.5 whatever the version's threshold.
        """
        policy = self.policy
        findings = with_thresholds(self.node.known_findings(), {"pneumonia": Threshold.at(0.5)})

        def add(session, score=0.1, label=None, days_ago=0, status=Status.ANALYSED, **fields):
            columns = {
                "received_at": now() - timedelta(days=days_ago),
                "caller": "PACS",
                "content_hash": uuid.uuid4().hex,
                "sop_class_uid": "1.2",
                "sop_instance_uid": "1.2.3",
                "status": status,
                "policy_id": policy.id,
                "model_version": policy.model_version,
            }
            session.add(case := Case(**columns | fields))
            session.flush()
            if status is Status.ANALYSED:
                reading = Reading(policy.model_version, findings, {"pneumonia": score}, {})
                case_records.apply(session, case, Outcome(status, reading=reading), policy)
                for name, value in fields.items():
                    setattr(case, name, value)
            if label:
                reviews.review(session, "test", case.id, labels_in(label), "", findings)

        with self.db.write(durable=False) as session:
            for case in cases:
                add(session, **case)


def words(response):
    """What a page says, as one line."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def table(response):
    return list(csv.DictReader(io.StringIO(response.data.decode("utf-8-sig"), newline="")))
