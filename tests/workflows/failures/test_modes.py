import pytest

from evolution.core.errors import Forbidden, Invalid, Stale
from evolution.queries.failures.modes import Failures
from evolution.workflows.failures.diagnoses import start_diagnosis
from evolution.workflows.failures.modes import confirm_mode, dismiss_mode, merge_mode, rename_mode
from tests.support.audits import conversations, diagnose, mode_named
from tests.support.traffic import report


def test_a_dismissed_mode_stays_dismissed_and_a_merged_one_merged(shop, reviewer, auditor):
    diagnose(shop)
    late, invented = mode_named("Refunds too late"), mode_named("Invents a carrier")
    merge_mode(actor=reviewer, mode=invented, into=late.pk)
    dismiss_mode(actor=reviewer, mode=late)
    report(shop, *conversations("new-", late=1, invented=1))

    diagnose(shop)

    [ranked] = Failures(shop).modes
    assert (ranked.mode, ranked.mode.status, ranked.sessions) == (late, "dismissed", 7)
    assert Failures(shop).rate.value == 0
    with pytest.raises(Stale):
        confirm_mode(actor=reviewer, mode=invented)
    with pytest.raises(Invalid):
        merge_mode(actor=reviewer, mode=late, into=invented.pk)


def test_reviewing_takes_a_role_and_is_logged_once_without_the_modes_words(shop, reviewer, viewer):
    diagnose(shop)
    mode = mode_named("Refunds too late")
    with pytest.raises(Forbidden):
        confirm_mode(actor=viewer, mode=mode)
    with pytest.raises(Forbidden):
        start_diagnosis(actor=viewer, scenario=shop)
    for _ in range(2):
        confirm_mode(actor=reviewer, mode=mode)
        rename_mode(actor=reviewer, mode=mode, name=" Late\nrefunds ")
    with pytest.raises(Invalid):
        rename_mode(actor=reviewer, mode=mode, name=" ")

    events = shop.events.filter(actor="reviewer", subject=str(mode)).order_by("number")
    assert [each.action for each in events] == ["failure_mode.confirmed", "failure_mode.renamed"]
    assert "efunds" not in str(list(events.values()))
    assert mode_named("Late refunds").status == "confirmed"
