"""One blueprint for each part of the site."""

from cxr_admin_ui.views import (
    account,
    api,
    audit_trail,
    case,
    cases,
    jobs,
    labels,
    models,
    monitoring,
    overview,
    people,
    thresholds,
)

BLUEPRINTS = [
    module.blueprint
    for module in (
        account,
        api,
        audit_trail,
        case,
        cases,
        jobs,
        labels,
        models,
        monitoring,
        overview,
        people,
        thresholds,
    )
]
