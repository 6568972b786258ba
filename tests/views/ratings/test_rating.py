from evolution.core.roles import Role
from evolution.models import Rating
from evolution.workflows.people.invitations import invite
from tests.support.markup import marked
from tests.support.traffic import report

RATE = "/scenarios/quiz/rate/"


def test_an_invited_rater_rates_blind_and_may_then_see_the_other_verdicts(scenario, admin, client):
    trace = {"input": "test question 0 on ants", "output": "<b>ants</b>", "passed": True, "feedback": "Spot on."}
    report(scenario, {"session": "a"} | trace)
    link = invite(actor=admin, scenario=scenario, invitee="an expert", role=Role.RATER)
    account = {"name": "expert", "password": "a long pass phrase"}
    page = client.post(link, account, follow=True)
    assert page.redirect_chain == [(RATE, 302)]
    assert "&lt;b&gt;ants" in page.text
    assert ("Spot on" in page.text, "baseline" in page.text, marked(page, "reported")) == (False, False, [])
    assert page.context["user"].test_exposures.count() == 1
    draw = f"/draws/{page.context['draw'].pk}/"
    for _ in range(2):
        page = client.post(draw, {"passed": "false", "comment": "Bold."}, follow=True)
    assert (page.context.get("draw"), marked(page, "reported")) == (None, [])
    assert marked(client.post(f"{draw}reveal/", follow=True), "reported") == ["passed"]
    assert list(Rating.objects.values_list("rater", "passed", "is_random")) == [("expert", False, True)]
    assert "Bold." in client.get("/scenarios/quiz/ratings/?passed=false").text
    assert RATE in client.get("/").text


def test_a_conversations_earlier_turns_are_shown_before_the_reply(apply, reviewer, pages):
    scenario = apply(traces={"sessions": "conversation"}).scenario
    report(scenario, *({"session": "a", "turn": n, "input": f"q{n}", "output": f"a{n}"} for n in (1, 2, 3)))
    scenario.draws.create(rater="reviewer", trace=scenario.sessions.get().traces.get(turn=2))
    exchange = pages(reviewer).get(RATE).context["exchange"]
    assert (exchange.asked, exchange.reply) == ([("user", "q1"), ("assistant", "a1"), ("user", "q2")], "a2")


def test_a_rating_from_a_sessions_page_is_picked_and_makes_a_problem_in_one_step(scenario, reviewer, pages):
    report(scenario, {"session": "a", "input": "Where is Jo?", "output": "Here."})
    form = {
        "trace": scenario.sessions.get().traces.get().pk,
        "score": "0.25",
        "expected": "Away.",
        "make_problem": "on",
    }
    page = pages(reviewer).post("/scenarios/quiz/ratings/new/", form, follow=True)
    assert scenario.problems.in_use().get(input="Where is Jo?").expected == "Away."
    rating = Rating.objects.get()
    assert page.context["panel"].own == rating
    assert (rating.score, rating.passed, rating.is_random) == (0.25, False, False)
    pages(reviewer).post(f"/ratings/{rating.pk}/remove/")
    assert not Rating.objects.exists()
