"""A site's working life on release 0.1.0, and what that release then says of it. See make-site."""

import json
import re
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from observing import KEEP_FILES, PASSWORD, Browser
from tiny_versions import chest, write_dataset, write_version

from cxr_models.classes import MODEL_NAMES
from tests.support.node import Site
from tests.support.pacs import Pacs, send
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph
from tests.support.receivers import Ris


def run(site, *arguments, **options):
    done = site.cli(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class History:
    def __init__(self, site, api):
        self.site, self.api, self.cases = site, api, {}

    def receive(self, name, label, *, pixels=None, wait=True, side=128, **attributes):
        number = self.cases[name] = len(self.cases) + 1
        image = radiograph(
            chest(label, number, side) if pixels is None else pixels,
            PatientName=f"Invented^Patient{number}",
            PatientID=f"INV-{number}",
            AccessionNumber=f"ACC-{number}",
            **attributes,
        )
        assert send(self.site.port, image) == [0]
        if wait:
            wait_until(lambda: self.case(name)["status"] != "queued", name)

    def case(self, name):
        return self.api.get(f"/api/cases/{self.cases[name]}").json()

    def label(self, name, label, comment=""):
        verdict = {"label": label, "comment": comment}
        self.api.post(f"/api/cases/{self.cases[name]}/review", json=verdict)

    def set_thresholds(self, reason, flag, covid19):
        change = {"flag_threshold": flag, "covid19_threshold": covid19, "reason": reason}
        replaces = self.api.get("/api/policy").json()["id"]
        self.api.post("/api/policy", json=change | {"replaces": replaces})

    def promote(self, version):
        run(self.site, "models", "add", version.folder)
        request = {"version": version.id, "dataset": "local"}
        job = f"/api/jobs/{self.api.post('/api/jobs/validation', json=request).json()['id']}"
        wait_until(lambda: self.api.get(job).json()["state"] in ("done", "failed"), job, 300)
        assert self.api.get(job).json()["state"] == "done", self.api.get(job).text
        self.api.post(f"/api/models/{version.id}/promote", json={"reason": "Validated here"})

    def live(self, kept, withdrawn):
        self.receive("unflagged", "normal")
        self.receive("flagged", "pneumonia")
        self.set_thresholds("Too many flags", 0.42, 1)
        self.promote(kept)
        self.receive("covid19", "covid19")
        self.receive("child", "covid19", PatientBirthDate="20190101")
        self.receive("declined", "normal", pixels=np.full((64, 64), 90, np.uint8))
        self.receive("ignored", "normal", side=32, BodyPartExamined="KNEE")
        self.label("unflagged", "normal")
        self.label("flagged", "covid19")
        self.label("flagged", "pneumonia", "PCR negative; Müller's <second> opinion")
        self.api.post("/api/labels", data=b"accession,label\nACC-3,covid19\n")
        self.label("child", "pneumonia")
        self.label("child", None, "Wrong case")
        self.set_thresholds("Tuned for the new version", 0.47, 0.65)
        self.receive("missed", "normal")
        self.label("missed", "pneumonia")
        self.promote(withdrawn)
        self.receive("withdrawn version", "covid19")
        self.api.post("/api/models/rollback", json={"reason": "Worse", "withdraws": withdrawn.id})


def observe(site, history):
    api, browser = history.api, Browser(site)
    browser.sign_in("rita")
    pages = {number: browser.get(f"/cases/{number}").text for number in history.cases.values()}
    results = {
        path for page in pages.values() for path in re.findall(r"/cases/\d+/results/\d+", page)
    }
    files = {
        path
        for each in results
        for path in re.findall(r'/cases/[^"]+\.dcm', browser.get(each).text)
    }
    flagged = [number for name, number in history.cases.items() if history.case(name)["flagged"]]
    maps = [path for n in flagged for path in re.findall(rf"/cases/{n}/heat/\w+\.png", pages[n])]
    routes = [f"/api/cases/{number}" for number in pages]
    routes += [
        "/api/policy",
        "/api/policy/preview?flag_threshold=0.05",
        "/api/jobs/1",
        "/api/jobs/2",
    ]
    routes += [
        f"/api/cases?outcome={each}" for each in ("flagged", "covid19", "unflagged", "queued")
    ]
    routes += [f"/api/cases?reviewed={each}" for each in ("no", "agreed", "disagreed")]
    routes += ["/api/cases?delivery=unfinished", "/models/reports/1.json"]
    return {
        "cases": history.cases,
        "answers": {route: api.get(route).json() for route in routes},
        "versions": api.get("/api/models").json()["versions"],
        "files": {path: browser.digest(path) for path in sorted(files)},
        "heat": {path: browser.centre_of_heat(path) for path in maps},
        "trail": api.get("/api/audit").json()["entries"],
    }


def make(folder, fixture):
    first = write_version(Path("models/cxr_models/shipped"), MODEL_NAMES, 0.35, classes=2)
    kept = write_version(folder / "kept", MODEL_NAMES, 0.45, parent=first.id)
    withdrawn = write_version(folder / "withdrawn", MODEL_NAMES[:2], 0.5, parent=kept.id)
    write_dataset(folder / "datasets" / "local")
    site = Site(folder, retention=KEEP_FILES, web={"datasets_dir": folder / "datasets"})
    with Pacs() as pacs, Ris() as ris:
        site.configure(destinations=[pacs.destination], worklists=[ris.worklist])
        with site.process() as node:
            for name, role in (("ada", "admin"), ("rita", "reviewer"), ("victor", "viewer")):
                run(site, "users", "add", name, "--role", role, "--password-stdin", input=PASSWORD)
            run(site, "users", "change", "victor", "--disable")
            token = run(site, "users", "token", "script", "--role", "admin", "--days", 3650)
            history = History(site, Browser(site, token))
            history.live(kept, withdrawn)
            site.wait_until_idle()
            pacs.status, ris.answer = 0xA700, lambda _: None
            history.receive("undelivered", "pneumonia")
            deliveries = lambda: history.case("undelivered")["deliveries"]  # noqa: E731
            wait_until(lambda: sum(bool(each["error"]) for each in deliveries()) > 1, "failures")
            assert node.terminate() == 0
        with site.process("listen") as listener:
            history.receive("queued", "covid19", wait=False, side=256)
            assert listener.terminate() == 0
        with site.process("web") as web:
            seen = observe(site, history) | {"token": token, "first_version": first.id}
            web.terminate()
        seen["users"] = run(site, "users", "list")
        seen["anchor"] = run(site, "audit", "verify").split()[-1]
        site.store.db.engine.dispose()
        with tarfile.open(fixture / "data.tar.xz", "w:xz") as archive:
            archive.add(site.settings.data_dir, "data")

        # What the release itself goes on to do with the unfinished work.
        pacs.status, ris.answer = 0, ris.accept
        ris.received.clear()
        with site.process():
            site.wait_until_idle()
            seen["once_analysed"] = history.case("queued")
        (seen["message"],) = (each.decode() for each in ris.received if b"|INV-9^" in each)
    (fixture / "seen.json").write_text(json.dumps(seen, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch), Path(sys.argv[1]))
