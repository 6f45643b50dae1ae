"""A SQLite store of invented cases, written in bulk: a million are three years of a hospital."""

import json
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from importlib import import_module
from importlib.resources import files

from cxr_models.findings import Finding
from cxr_node.settings import Settings
from cxr_node.store import Store
from cxr_node.store.database import SQLITE_FILE
from cxr_worker.versions.registry import Registry

_SECONDS_APART = 3 * 365 * 86400 / 1_000_000
_TIME = "strftime('%Y-%m-%d %H:%M:%f', {}, 'unixepoch') || '000'"
_SYLLABLES = "BAKOMALISETURONIDAFEGUHOJIPEVAWUYOZACHST"
_NAME = " || ".join(
    f"substr('{_SYLLABLES}', 1 + 2 * (patient / {20**n} % 20), 2)" for n in range(4)
)

_DRAWN = """
CREATE TEMP TABLE drawn AS
WITH RECURSIVE numbers(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < :count)
SELECT i, :now - (:count - i) * :interval AS at, abs(random() % 300000) AS patient,
    abs(random() % 1000) AS fate, abs(random() % 24) AS device, abs(random() % 100) AS review,
    {scores}
FROM numbers
"""
_CASES = f"""
INSERT INTO cases (id, received_at, finished_at, day, caller, content_hash, sop_class_uid,
    sop_instance_uid, series_uid, study_uid, patient_name, search_name, patient_id, issuer,
    accession, study_date, modality, body_part, view, sex, age_years, device, status, reason,
    policy_id, model_version, child, flagged, finding, flags, model_scores, models_disagree,
    labelled_as)
SELECT i, {_TIME.format("at")}, {_TIME.format("at + 0.1 + s0")},
    CAST(julianday(at, 'unixepoch', 'localtime') - 1721424.5 AS INTEGER),
    CASE WHEN i % 50000 = 0 THEN 'RARE' ELSE 'PACS' || (device % 3) END, printf('%032d', i),
    '1.2.840.10008.5.1.4.1.1.1', printf('2.25.1%036d', i), printf('2.25.2%036d', i),
    printf('2.25.3%036d', i), {_NAME} || '^ANNA', lower({_NAME}) || 'anna', 'P' || patient, '',
    printf('A%08d', i), strftime('%Y%m%d', at, 'unixepoch'), 'CR', 'CHEST', 'PA', 'F',
    20 + patient % 70, 'Maker / Model / ROOM-' || device,
    CASE WHEN fate < 900 THEN 'analysed' WHEN fate < 930 THEN 'declined'
        WHEN fate < 931 THEN 'failed' ELSE 'ignored' END,
    CASE WHEN fate >= 900 THEN 'lateral view' END, 1,
    CASE WHEN i > :count / 4 THEN :version ELSE 'earlier' END, iif(fate < 900, 0, NULL),
    iif(fate < 900, {{finding}} <> 'none', NULL), iif(fate < 900, {{finding}}, NULL),
    iif(fate < 900, trim({{flags}}), ''), iif(fate < 900, :networks, NULL),
    iif(fate < 900, abs(s0 - 0.5) < 0.15, NULL),
    CASE WHEN fate >= 900 OR review >= 10 THEN '' WHEN {{ill}} THEN 'present' ELSE 'absent' END
FROM drawn
"""
_SCORES = """
INSERT INTO scores (case_id, finding, score, band, urgent)
SELECT i, key, {score}, iif({flagged}, 'borderline', 'low'), urgent
FROM drawn CROSS JOIN findings WHERE fate < 900
"""
_LABELS = """
INSERT INTO labels (case_id, finding, presence, source)
SELECT i, key, iif({present}, 'present', 'absent'), 'review'
FROM drawn CROSS JOIN findings WHERE fate < 900 AND review < 10
"""
_RESULTS = """
INSERT INTO results (id, case_id, created_at, kind, sop_class_uid, sop_instance_uid)
SELECT 2 * id + n, id, finished_at, kind, '1.2', '2.25.4' || (2 * id + n)
FROM cases CROSS JOIN (SELECT 0 AS n, 'sr' AS kind UNION ALL SELECT 1, 'heatmap')
WHERE status = 'analysed'
"""
_DELIVERIES = """
INSERT INTO deliveries (id, case_id, result_id, destination, created_at, delivered_at, priority,
    attempts)
SELECT id, case_id, id, 'pacs', created_at, created_at, 20, 1 FROM results
"""
# The hashes have the right size but are not chained, so this trail does not verify.
_AUDIT = """
INSERT INTO audit_entries (id, at, actor, action, case_id, details, hash)
SELECT :first + 4 * (id - 1) + n, received_at,
    CASE WHEN n = 0 THEN caller WHEN n = 3 AND labelled_as <> '' THEN 'user:' || (id % 9)
        ELSE 'node' END,
    CASE WHEN n = 0 THEN 'received' WHEN n = 1 THEN status
        WHEN n = 3 AND labelled_as <> '' THEN 'reviewed' ELSE 'delivered' END,
    id, printf('{"destination": "pacs", "kind": "sr", "uid": "%s"}', sop_instance_uid),
    printf('%064d', id)
FROM cases CROSS JOIN (SELECT 0 AS n UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3)
"""
_FILLED = ("cases", "scores", "labels", "results", "deliveries", "audit_entries")


def fill(settings: Settings, store: Store, count: int) -> None:
    """The last analysed case gets a real image, of 1955 by 1841 pixels."""
    chest = (files("data_store") / "data" / "RG1_UNCR.dcm").read_bytes()
    (image,) = store.spool.put_all([chest])
    version = Registry(settings, store).active()
    counting = import_module("cxr_node.store.migrations.versions.0007_case_lists")
    store.db.engine.dispose()  # Only the sole connection can turn the journal off.
    with closing(sqlite3.connect(settings.data_dir / SQLITE_FILE, isolation_level=None)) as db:
        db.executescript(
            "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-1000000;"
            "PRAGMA temp_store=MEMORY; PRAGMA threads=2; BEGIN"
        )
        # Indexes are far quicker to build at the end, and the triggers' work is done in bulk.
        set_aside = db.execute(
            "SELECT type, name, sql FROM sqlite_master WHERE type IN ('index', 'trigger') "
            f"AND sql IS NOT NULL AND tbl_name IN {_FILLED}"
        ).fetchall()
        for kind, name, _ in set_aside:
            db.execute(f"DROP {kind} {name}")
        _add_cases(db, count, version.id, version.manifest.findings)
        (length,) = db.execute("SELECT length FROM audit_head").fetchone()
        db.execute(_AUDIT, {"first": length + 1})
        db.execute("UPDATE audit_head SET length = (SELECT max(id) FROM audit_entries)")
        last = "SELECT id FROM cases WHERE status = 'analysed' ORDER BY id DESC LIMIT 1"
        db.execute(f"UPDATE cases SET image = ? WHERE id = ({last})", [image])
        for statement in (_RESULTS, _DELIVERIES, *counting.count_every_case()):
            db.execute(statement)
        for *_, statement in set_aside:
            db.execute(statement)
        db.execute("COMMIT")


def _add_cases(
    db: sqlite3.Connection, count: int, version: str, findings: Sequence[Finding]
) -> None:
    """Scores are flagged from a half: the first finding in 16% of chests, each other in 8%."""
    keys = [each.key for each in findings]
    places = range(len(keys))
    least = [
        f"min(s{n}, s{keys.index(each.parent)})" if each.parent else f"s{n}"
        for n, each in enumerate(findings)
    ]
    flagged = [f"{each} >= 0.5" for each in least]
    present = [f"{each} + review / 20.0 > 0.7" for each in least]
    urgent = [n for n in places if findings[n].urgency]

    def by_finding(values: Sequence[str]) -> str:
        return f"CASE n {' '.join(f'WHEN {n} THEN {values[n]}' for n in places)} END"

    drawn = (f"pow(abs(random() % 100000) / 100000.0, {8 if n else 4}) AS s{n}" for n in places)
    times = {"count": count, "now": time.time(), "interval": _SECONDS_APART}
    db.execute(_DRAWN.format(scores=", ".join(drawn)), times)
    db.execute("CREATE TEMP TABLE findings (key PRIMARY KEY, n, urgent) WITHOUT ROWID")
    db.executemany(
        "INSERT INTO findings VALUES (?, ?, ?)", [(keys[n], n, n in urgent) for n in places]
    )
    first_flagged = " ".join(f"WHEN {flagged[n]} THEN '{keys[n]}'" for n in urgent)
    cases = _CASES.format(
        finding=f"CASE {first_flagged} ELSE 'none' END",
        flags=" || ".join(f"iif({flagged[n]}, '{keys[n]} ', '')" for n in places),
        ill=" OR ".join(present[n] for n in urgent),
    )
    networks = json.dumps({"cresnext": dict.fromkeys(keys, 0.3)})
    db.execute(cases, {"count": count, "version": version, "networks": networks})
    db.execute(_SCORES.format(score=by_finding(least), flagged=by_finding(flagged)))
    db.execute(_LABELS.format(present=by_finding(present)))
