"""A site: a config file, and the product's own commands run on it."""

import json
import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path

from sqlalchemy import func, select

from cxr_node.settings import load_settings
from cxr_node.store import Store
from cxr_node.store.tables import Case, Delivery, Job, Score
from tests.support.processes import Process, accepts_connections, free_port, wait_until

PROGRAM = Path(sys.executable).with_name("cxr-triage")


def cli(*arguments, **options):
    return subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, **options
    )


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, default=str)


class Site:
    """`Site(tmp_path, destinations=[pacs.destination], worker={"threads": 1})`."""

    def __init__(self, folder, **config):
        self.folder, self.config_file = folder, folder / "node.toml"
        self._config = {
            "data_dir": folder / "data",
            "listener": {"port": free_port()},
            "web": {"port": free_port()},
        }
        self._processes = 0
        self.configure(**config)

    def configure(self, **config):
        """Change the file. A section is merged with what it held."""
        for key, value in config.items():
            self._config[key] = (
                self._config.get(key, {}) | value if isinstance(value, dict) else value
            )
        self.config_file.write_text(
            "".join(f"{key} = {_toml(each)}\n" for key, each in self._config.items())
        )
        self.settings = load_settings(self.config_file)
        self.port, self.web_port = self.settings.listener.port, self.settings.web.port

    @cached_property
    def store(self):
        return Store.open(self.settings)

    def process(self, command="serve", prefix=(), **environment):
        """One of serve, listen, work and web, to be entered with `with`."""
        self._processes += 1
        log = self.folder / f"{command}-{self._processes}.log"
        listener_port = int(environment.get("CXR_TRIAGE_LISTENER__PORT", self.port))
        ready = {
            "work": lambda: "is running" in log.read_text(),
            "web": lambda: accepts_connections(self.web_port),
        }.get(command, lambda: accepts_connections(listener_port))
        argv = [*prefix, PROGRAM, command, "--config", self.config_file]
        return Process(
            argv, log, ready, env=os.environ | {k: str(v) for k, v in environment.items()}
        )

    def cli(self, *arguments, **options):
        return cli(*arguments, "--config", self.config_file, **options)

    def rows(self, table=Case, *conditions):
        with self.store.db.read() as session:
            order = table.__table__.primary_key
            return list(session.scalars(select(table).where(*conditions).order_by(*order)))

    def scores(self, case):
        """A case's scores, by finding."""
        return {each.finding: each.score for each in self.rows(Score, Score.case_id == case.id)}

    def unfinished(self):
        """How many analyses and deliveries are still due."""
        jobs = select(func.count(Job.id)).scalar_subquery()
        deliveries = select(func.count()).where(Delivery.due_at.is_not(None)).scalar_subquery()
        with self.store.db.read() as session:
            return session.scalar(select(jobs + deliveries))

    def wait_until_idle(self):
        wait_until(lambda: not self.unfinished(), "the queue and the outbox to empty", 240)
