"""The running counts, and the preview, each against a plain reading of the cases."""

import random
from collections import Counter
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import delete, func, select

from cxr_admin_ui.cases import case_list
from cxr_admin_ui.cases.case_list import CaseFilter
from cxr_admin_ui.monitoring import figures, samples
from cxr_admin_ui.monitoring.figures import Proportion
from cxr_admin_ui.thresholds import preview
from cxr_models.findings import Presence, Threshold, assess, with_thresholds
from cxr_models.training.fitting import percentiles
from cxr_node.status import Status
from cxr_node.store import reviews
from cxr_node.store.case_counts import CaseCount, Span
from cxr_node.store.tables import Case, Label, Score
from tests.support.node import Site
from tests.support.readings import FOUR
from tests.ui.findings import VERSION, add_cases, analyse, use_four_findings

KEYS = [each.key for each in FOUR]
LEVELS = [0, 0.1, 0.35, 0.5, 0.9, 1]  # Few, so that scores often fall right on a threshold.


def invented(chance, count, days):
    for _ in range(count):
        labelled = chance.sample(["pneumonia", "effusion", "cardiomegaly"], chance.randrange(3))
        labels = {key: chance.choice(list(Presence)) for key in labelled}
        yield {
            "scores": {key: chance.choice([*LEVELS, 0, 0, None]) for key in KEYS[1:]}
            | {"pneumonia": chance.choice(LEVELS)},
            "labels": labels,
            "child": chance.random() < 0.3,
            "days_ago": chance.randrange(days),
            "device": chance.choice("AB"),
            "backfilled": chance.random() < 0.2,
            "status": chance.choice([None] * 6 + [Status.DECLINED, Status.QUEUED]),
        }


def test_counts_and_lists_follow_every_analysis_and_review(stored_site):
    store, chance = stored_site.store, random.Random(7)
    use_four_findings(store)
    add_cases(store, invented(chance, 60, days=25))
    with store.db.write() as session:
        for case in session.scalars(select(Case).where(Case.id % 3 == 0)).all():
            analyse(session, case, {chance.choice(KEYS): 0.95})
        for number in range(1, 60, 4):
            labels = {key: chance.choice([None, *Presence]) for key in ("pneumonia", "effusion")}
            reviews.review(session, "test", number, labels, "", FOUR)
    cases = stored_site.rows(Case)
    flags = {(s.case_id, s.finding) for s in stored_site.rows(Score, Score.band != "low")}
    labelled = {label.case_id for label in stored_site.rows(Label)}
    days = [date.fromordinal(figures.today() - ago) for ago in range(26)]
    filters = [
        ({}, lambda c: True),
        ({"outcome": "unflagged"}, lambda c: c.flagged is False),
        ({"outcome": "covid19"}, lambda c: (c.id, "covid19") in flags),
        ({"finding": "cardiomegaly"}, lambda c: (c.id, "cardiomegaly") in flags),
        ({"reviewed": "no", "device": "A"}, lambda c: c.id not in labelled and c.device == "A"),
        ({"reviewed": "disagreed"}, lambda c: case_list.agrees(c) is False),
    ]
    with store.db.read() as session:
        by_span = select(CaseCount.span, func.sum(CaseCount.cases)).group_by(CaseCount.span)
        assert dict(session.execute(by_span).all()) == dict.fromkeys(Span, 60)
        for fields, matches in filters:
            for until, since in ((days[0], None), sorted(chance.sample(days, 2), reverse=True)):
                wanted = CaseFilter(since=since, until=until, **fields)
                dated = [
                    (c.received_at.astimezone().date(), bool(c.flagged), c.id)
                    for c in cases
                    if matches(c)
                ]
                expected = [
                    n for day, _, n in sorted(dated)[::-1] if (since or day) <= day <= until
                ]
                paged = []
                while True:
                    page = case_list.page(session, wanted, 7)
                    assert (page.total, page.skipped) == (len(expected), len(paged)), wanted
                    paged += [case.id for case in page.cases]
                    if not page.after:
                        break
                    wanted = wanted.model_copy(update={"after": page.after})
                assert paged == expected, wanted
        everything = CaseCount.span == Span.EVER
        assert figures.flags_by_finding(session, everything) == Counter(key for _, key in flags)
    with store.db.write() as session:
        session.execute(delete(Label))
    assert {each.labelled_as for each in stored_site.rows(CaseCount)} == {""}


def test_agreement_is_about_the_findings_that_raise_priority(stored_site):
    expectations = [
        ({"effusion": 0.9}, {"effusion": "present", "pneumonia": "absent"}, True),
        ({"effusion": 0.9}, {"pneumonia": "absent"}, None),
        ({"effusion": 0.9}, {"effusion": "uncertain"}, None),
        (
            {"pneumonia": 0.9, "cardiomegaly": 0.9},
            {"pneumonia": "absent", "cardiomegaly": "present"},
            False,
        ),
        ({"pneumonia": 0.9}, {"covid19": "present"}, True),
        ({}, {"pneumonia": "absent", "cardiomegaly": "present"}, True),
        ({}, {"effusion": "present"}, False),
    ]
    use_four_findings(stored_site.store)
    add_cases(stored_site.store, ({"scores": s, "labels": given} for s, given, _ in expectations))
    cases = sorted(stored_site.rows(Case), key=lambda case: case.id)
    assert list(map(case_list.agrees, cases)) == [agrees for *_, agrees in expectations]


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """A site, and each analysed case's row, scores and labels."""
    site = Site(tmp_path_factory.mktemp("varied"))
    use_four_findings(site.store)
    add_cases(site.store, invented(random.Random(1), 150, days=40))
    add_cases(
        site.store,
        [{"labels": {"covid19": "present"}, "scores": {"pneumonia": 0.5, "covid19": 0.5}}],
    )
    scores, labels = site.rows(Score), site.rows(Label)
    return site, [
        (
            case,
            {each.finding: each.score for each in scores if each.case_id == case.id},
            {each.finding: each.presence for each in labels if each.case_id == case.id},
        )
        for case in site.rows(Case, Case.status == Status.ANALYSED)
    ]


thresholds = st.builds(
    Threshold,
    flag=st.sampled_from(LEVELS),
    high=st.just(1),
    enabled=st.sampled_from([True, True, False]),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(KEYS), thresholds))
def test_the_preview_is_what_the_node_would_have_decided(varied, proposed):
    site, cases = varied
    with site.store.db.read() as session:
        effect = preview.preview(session, VERSION, FOUR, proposed).proposed
    findings = with_thresholds(FOUR, proposed)
    read = [(case, assess(findings, scores, case.child), said) for case, scores, said in cases]
    recent = [a for c, a, _ in read if not c.backfilled and c.day > figures.today() - 30]

    def share(flags):
        return Proportion(sum(flags), len(flags))

    raised = [any(each.flagged and each.finding.urgency for each in a.values()) for a in recent]
    assert effect.flagged == share(raised)
    for key, each in effect.findings.items():
        judged = [(a[key].flagged, said.get(key)) for _, a, said in read if key in a]
        assert each.flagged == share([a[key].flagged for a in recent if key in a])
        assert each.sensitivity == share([flag for flag, said in judged if said == "present"])
        assert each.specificity == share([not flag for flag, said in judged if said == "absent"])


def test_a_preview_of_many_cases_reads_the_latest_and_still_counts_a_whole_day(
    stored_site, monkeypatch
):
    monkeypatch.setattr(samples, "SAMPLE_SIZE", 4)
    use_four_findings(stored_site.store)
    earlier = [{"days_ago": 1, "labels": {"effusion": "absent"}}] * 8
    today = [{"scores": {"effusion": 0.9}, "labels": {"effusion": "present"}}, {}] * 2
    add_cases(stored_site.store, earlier + today)
    with stored_site.store.db.read() as session:
        shown = preview.preview(session, VERSION, FOUR, {})
    assert (shown.days, shown.recent, shown.labelled) == (2, 12, 4)
    assert (shown.current.flagged, shown.current.flags_a_day) == (Proportion(2, 4), 3)
    assert shown.roc["effusion"] == [(0, 0), (0, 1), (1, 1), (1, 1)]
    assert shown.roc["pneumonia"] == []


@pytest.mark.parametrize("key", KEYS)
def test_the_offered_threshold_is_the_lowest_that_keeps_to_the_share(varied, monkeypatch, key):
    site, cases = varied
    with site.store.db.read() as session:
        own = preview.site_scores(session, VERSION, FOUR)[key]
    assert own.threshold_for(0.1) is None
    monkeypatch.setattr(preview, "FEWEST_CASES", 50)

    def share_flagged(least):
        findings = with_thresholds(FOUR, {key: Threshold.at(least)})
        read = [assess(findings, scores, case.child) for case, scores, _ in cases]
        return np.mean([each[key].flagged for each in read if key in each])

    for share in (0.05, 0.2, 0.35):
        offered = own.threshold_for(share)
        assert share_flagged(offered) <= share
        assert offered == 0.0001 or share_flagged(round(offered - 0.0001, 4)) > share


@pytest.mark.parametrize(
    ("ill", "shift", "verdict"),
    [(0, 0, None), (0.2, 0.4, None), (0.5, 0, None), (0.2, 1.6, "higher"), (0.1, -2.5, "lower")],
    ids=["screening", "a slight difference", "intensive care", "far higher", "far lower"],
)
def test_only_a_shift_of_the_healthy_puts_scores_far_from_those_expected(ill, shift, verdict):
    chance = np.random.default_rng(0)

    def scores(count, ill, shift):
        odds = chance.normal(-3 + shift, 1, count) + 4 * (chance.random(count) < ill)
        return np.sort(1 / (1 + np.exp(-odds)))[::-1]

    own = preview.SiteScores(FOUR[0], 300, scores(300, ill, shift))
    assert own.lie_far_from(percentiles(scores(2000, 0, 0))) == verdict
