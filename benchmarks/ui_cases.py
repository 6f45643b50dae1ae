"""A SQLite store of invented cases, written in bulk: three years of a busy hospital."""

import sqlite3
import time
from contextlib import closing
from importlib.resources import files

from cxr_node.settings import Settings
from cxr_node.store import Store
from cxr_node.store.database import SQLITE_FILE
from cxr_worker.versions.registry import Registry

_SPAN_SECONDS = 3 * 365 * 86400
_TIME = "strftime('%Y-%m-%d %H:%M:%f', {}, 'unixepoch') || '000'"
_SYLLABLES = "BAKOMALISETURONIDAFEGUHOJIPEVAWUYOZACHST"
_NAME = " || ".join(
    f"substr('{_SYLLABLES}', 1 + 2 * (patient / {20**n} % 20), 2)" for n in range(4)
)

_CASES = f"""
WITH RECURSIVE numbers(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < :count),
drawn AS MATERIALIZED (
    SELECT i, :now - (:count - i) * 1.0 * {_SPAN_SECONDS} / :count AS at,
        abs(random() % 300000) AS patient, abs(random() % 1000) AS fate,
        abs(random() % 24) AS device, abs(random() % 100) AS review,
        abs(random() % 100000) / 100000.0 AS u
    FROM numbers),
scored AS (SELECT *, CASE WHEN fate < 900 THEN u * u * u * u END AS score FROM drawn)
INSERT INTO cases (id, received_at, finished_at, caller, content_hash, sop_class_uid,
    sop_instance_uid, series_uid, study_uid, patient_name, patient_id, issuer, accession,
    study_date, modality, body_part, view, sex, age_years, device, status, reason, policy_id,
    model_version, flagged, finding, pneumonia_score, covid19_score, model_scores,
    models_disagree, label)
SELECT i, {_TIME.format("at")}, {_TIME.format("at + 0.1 + u")},
    CASE WHEN i % 50000 = 0 THEN 'RARE' ELSE 'PACS' || (device % 3) END, printf('%032d', i),
    '1.2.840.10008.5.1.4.1.1.1', printf('2.25.1%036d', i), printf('2.25.2%036d', i),
    printf('2.25.3%036d', i), {_NAME} || '^ANNA', 'P' || patient, '', printf('A%08d', i),
    strftime('%Y%m%d', at, 'unixepoch'), 'CR', 'CHEST', 'PA', 'F', 20 + patient % 70,
    'Maker / Model / ROOM-' || device,
    CASE WHEN fate < 900 THEN 'analysed' WHEN fate < 930 THEN 'declined'
        WHEN fate < 931 THEN 'failed' ELSE 'ignored' END,
    CASE WHEN fate >= 900 THEN 'lateral view' END, 1,
    CASE WHEN i > :count / 4 THEN :version ELSE 'earlier' END, score >= 0.5,
    CASE WHEN score >= 0.5 THEN 'pneumonia' WHEN score < 0.5 THEN 'none' END,
    0.9 * score, 0.1 * score, CASE WHEN fate < 900 THEN :scores END, abs(score - 0.5) < 0.15,
    CASE WHEN fate < 900 AND review < 10 THEN
        CASE WHEN score + review / 20.0 > 0.7 THEN 'pneumonia' ELSE 'normal' END END
FROM scored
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
    CASE WHEN n = 0 THEN caller WHEN n = 3 AND label IS NOT NULL THEN 'user:' || (id % 9)
        ELSE 'node' END,
    CASE WHEN n = 0 THEN 'received' WHEN n = 1 THEN status
        WHEN n = 3 AND label IS NOT NULL THEN 'reviewed' ELSE 'delivered' END,
    id, printf('{"destination": "pacs", "kind": "sr", "uid": "%s"}', sop_instance_uid),
    printf('%064d', id)
FROM cases CROSS JOIN (SELECT 0 AS n UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3)
"""
_SCORES = '{"cresnext": {"normal": 0.6, "pneumonia": 0.3, "covid19": 0.1}}'


def fill(settings: Settings, store: Store, count: int) -> None:
    """The last analysed case gets a real image, of 1955 by 1841 pixels."""
    chest = (files("data_store") / "data" / "RG1_UNCR.dcm").read_bytes()
    (image,) = store.spool.put_all([chest])
    version = Registry(settings, store).active().id
    with closing(sqlite3.connect(settings.data_dir / SQLITE_FILE)) as db, db:
        db.execute("PRAGMA cache_size=-1000000")
        db.execute("PRAGMA synchronous=OFF")
        (length,) = db.execute("SELECT length FROM audit_head").fetchone()
        db.execute(
            _CASES, {"count": count, "now": time.time(), "version": version, "scores": _SCORES}
        )
        db.execute(_RESULTS)
        db.execute(_DELIVERIES)
        db.execute(_AUDIT, {"first": length + 1})
        db.execute("UPDATE audit_head SET length = (SELECT max(id) FROM audit_entries)")
        last = "SELECT id FROM cases WHERE status = 'analysed' ORDER BY id DESC LIMIT 1"
        db.execute(f"UPDATE cases SET image = ? WHERE id = ({last})", [image])
