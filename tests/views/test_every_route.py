"""Who may use each route. A route that is not in RULES fails the first test."""

import re
from functools import cache
from http.cookies import SimpleCookie

import pytest
from django.db import transaction
from django.test import Client
from django.urls import URLResolver, get_resolver

from evolution.api import api as ninja_api
from evolution.core.content import Content
from evolution.core.roles import Role
from evolution.models import SYSTEM, Doubt, Token
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.invitations import invite
from evolution.workflows.people.tokens import issue_agent_token, issue_token
from evolution.workflows.ratings.pairs import draw_pairs
from evolution.workflows.ratings.ratings import rate
from evolution.workflows.review.checks import start_check
from evolution.workflows.review.comments import add_comment, lock_passage
from evolution.workflows.traffic.traces import record_traces
from tests.support.scenarios import approve, finish, propose, search

REVIEWERS, ADMINS = {"reviewer", "admin"}, {"admin"}
PROPOSERS = REVIEWERS | {"proposer"}
READERS = PROPOSERS | {"viewer", "rater"}
FETCHERS, REPORTERS, RATERS = PROPOSERS | {"viewer", "agent"}, REVIEWERS | {"agent"}, REVIEWERS | {"rater"}
# The rest name no scenario. The users of this test hold their roles on one scenario, the owner aside.
PUBLIC, SIGNED_IN, OWNER = "anyone", "anyone who is signed in", "a role on every scenario"
ANY_READER, ANY_REVIEWER = "a reader of any scenario", "a reviewer of any scenario"

RULES = {
    PUBLIC: """
        GET healthz, GET workers_health,
        GET login, POST login, GET sso, GET sso_callback, GET set_password, GET invitation,
        POST invitation, GET api:openapi-json, GET api:api-root""",
    SIGNED_IN: """
        GET inbox, GET scenarios, GET archived_scenarios,
        GET audit, GET audit_csv, GET audit_json, GET account, POST account, POST logout,
        GET prometheus, GET change_password, POST change_password, GET api:list_scenarios""",
    ANY_READER: "GET api:list_models",
    ANY_REVIEWER: "POST api:list_paths",
    OWNER: """
        GET new_scenario, POST new_scenario, GET members, POST change_role, POST invite, POST withdraw, POST revoke,
        POST remove_user, POST restore_user, POST password_link, POST revoke_own, POST api:create_scenario,
        POST api:apply_scenario_file""",
    frozenset(READERS): """
        GET /scenario, GET /proposals, GET /runs, GET /variants, GET /variant, GET /lineage, GET /heat_map,
        GET /blame, GET /doubts, GET /failures, GET failure_mode, GET api:list_failure_modes,
        GET /compare, GET /problems, GET /traffic, GET /sessions, GET /rollouts, GET /notices, GET /history,
        GET /live_at, GET /scenario_audit, GET /audit_csv, GET /audit_json, GET proposal, GET proposal_progress,
        GET run,
        GET step, GET evaluation, GET problem, GET transcripts, GET session, GET rollout,
        GET api:list_events, GET api:get_metrics, GET api:list_proposals, GET api:get_proposal,
        GET api:list_comments, GET api:get_guard, GET api:get_run, GET /ratings, GET /ratings_csv,
        GET api:list_ratings, GET api:list_pair_ratings, GET /scorers, GET api:get_agreement,
        GET api:list_traces, GET api:list_problems, GET api:list_variants, GET api:list_environments,
        GET api:get_check, GET /settings, GET api:plan_edits, GET api:get_scenario, GET api:get_problem,
        GET api:list_doubts, GET api:list_runs, GET api:list_results, GET api:get_step, GET api:spend,
        GET api:estimate_rescoring, GET api:get_diagnosis, GET api:list_examples""",
    frozenset(RATERS): """
        GET /rate, POST /return_to_skip, POST /rate_picked, GET /upload_ratings, POST /upload_ratings,
        POST answer_draw, POST undo_draw, POST reveal_draw, POST remove_rating, POST api:report_ratings,
        GET pairs, GET pair, POST pair, POST skip_pair, GET api:list_pairs, POST api:score_pair, POST api:skip""",
    frozenset(FETCHERS): "GET api:get_variant",
    frozenset(REPORTERS): "GET /upload, POST /upload, POST otlp, POST api:report_traces, POST api:report_scores",
    frozenset(PROPOSERS): """
        GET /propose, POST /propose, POST api:propose, POST api:check_change, POST comment, POST reply,
        POST api:comment, POST propose_point, POST api:propose_from_run""",
    frozenset(REVIEWERS): """
        GET /new_run, POST /new_run, POST /measure, POST /lock, POST /unlock,
        GET /new_problem, POST /new_problem, GET /upload_problems, POST /upload_problems, POST /tune, POST /notices,
        POST /widen, POST /rollback, POST /mute, POST /unmute, POST approve, POST reject, POST propose_again, GET edit,
        POST edit, POST revise, POST score, POST trial, POST resolve, POST pause, POST resume,
        POST cancel, POST problem, POST retire, POST must_pass,
        POST settle_doubt, POST api:tune, POST api:approve,
        POST api:reject, POST api:again, POST api:edit, POST api:revise, POST api:rollback,
        POST api:widen_canary, POST api:mute, POST api:unmute, POST api:start, POST api:pause, POST api:resume,
        GET /make_problems,
        POST api:cancel, POST /make_problems, POST settle, POST api:settle, POST api:score, POST /rescore,
        POST api:rescore, POST rating_to_problem, POST api:add_problems, POST api:add_problem_file,
        POST /deploy_environment, POST api:deploy_environment,
        GET /diagnose, POST /diagnose, POST confirm_mode, POST dismiss_mode, POST rename_mode, POST merge_mode,
        POST api:diagnose, POST api:confirm_failure_mode, POST api:dismiss_failure_mode,
        GET api:plan_a_diagnosis, POST api:rename_failure_mode, POST api:merge_failure_mode,
        POST /evolve_rubric, POST measure_edits, POST leave_out_edits, POST api:measure, POST api:leave_out,
        POST api:correct, POST api:retire, POST api:mark_must_pass, POST api:settle_doubt, POST api:make_problems,
        POST api:problem_from_rating, GET api:plan_run, POST api:start_measurement, POST api:start_trial,
        POST api:evolve_rubric, POST api:connect_runner, POST api:exchange_calls""",
    frozenset(ADMINS): """
        GET /members, POST /change_role, POST /invite, POST /withdraw, POST /revoke, POST /agent_token, POST /policy,
        POST /add_member, POST /settings, POST /archive, POST /restore, GET erase, POST erase,
        PATCH api:change_scenario""",
}
"""A leading slash marks a page under /scenarios/NAME/."""
ALLOWED = {tuple(entry.split()): who for who, entries in RULES.items() for entry in entries.split(",")}
FORM = {
    "a": 1,
    "b": 0,
    "deployment": 2,
    "reason": "Why.",
    "text": "Words.",
    "passage": "ants",
    "traffic": 50,
    "minutes": 5,
}


def routes(patterns=None, prefix="/"):
    for each in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(each.pattern)
        if isinstance(each, URLResolver):
            yield from routes(each.url_patterns, route)
        else:
            mark = "api:" if route.startswith("/api/") else "/" if route.startswith("/scenarios/<") else ""
            yield mark + each.name, route


@cache
def openapi():
    return ninja_api.get_openapi_schema()


def api_operations():
    for operations in openapi()["paths"].values():
        for method, operation in operations.items():
            yield method.upper(), "api:" + re.sub(r"^evolution_api_[a-z]+_", "", operation["operationId"])


def test_every_route_has_a_rule():
    assert {name for name, _ in routes()} == {name for _, name in ALLOWED}
    assert set(api_operations()) <= set(ALLOWED)


@pytest.fixture
def scenario(apply):
    return apply(gepa={"max_reflection_calls": 2}).scenario


@pytest.fixture
def addresses(scenario, reviewer, admin):
    """Gives a route's address, filled with things that exist."""
    run = search(scenario)
    rollout = approve(run.proposal, reviewer).rollout
    proposal = finish(propose(scenario, "Only ants.").evidence_run).proposal
    [pair] = draw_pairs(actor=reviewer, proposal=proposal, count=1)
    record_traces(actor=SYSTEM, scenario=scenario, reports=[{"session": "one"}])
    secret = invite(actor=admin, scenario=scenario, invitee="a colleague", role=Role.VIEWER).split("/")[-2]
    issue_agent_token(actor=admin, scenario=scenario, name="production")
    Doubt.objects.create(problem=scenario.problems.first(), step=run.steps.first())
    ids = {
        "proposals": proposal.pk,
        "pairs": pair.pk,
        "checks": start_check(actor=reviewer, scenario=scenario, changes=Content()).pk,
        "runs": run.pk,
        "rollouts": rollout.pk,
        "steps": 1,
        "modes": scenario.failure_modes.create(name="Is late").pk,
        "evaluations": run.evaluations.first().pk,
        "problems": scenario.problems.first().pk,
        "sessions": scenario.sessions.get().pk,
        "comments": add_comment(actor=reviewer, proposal=proposal, text="Why?").pk,
        "locks": lock_passage(actor=reviewer, variant=proposal.variant, passage="ants").pk,
        "invitations": scenario.invitations.get().pk,
        "ratings": rate(actor=reviewer, output=run.evaluations.first(), passed=True).pk,
        "draws": scenario.draws.create(rater=reviewer.username, evaluation=run.evaluations.first()).pk,
        "tokens": Token.objects.get().pk,
    }

    def address(route):
        route = re.sub(r"(\w+)/<int:\w+>", lambda match: f"{match[1]}/{ids[match[1]]}", route)
        texts = {"name": "quiz", "variant_name": proposal.variant.name, "secret": secret, "uidb64": "a", "token": "b"}
        texts |= {"environment": "production", "variant": proposal.variant.name}
        return re.sub(r"<(?:\w+:)?(\w+)>", lambda match: texts[match[1]], route)

    return address


@cache
def body_for(name):
    """The least that the route's schema accepts."""
    lists = {name: [] for name in ("traces", "scores", "ratings", "problems", "edits")}
    values = FORM | lists | {"budget": 0, "variant": "baseline-v0", "must_pass": True, "input": "Hello"}
    values |= {"name": "new", "content": "", "into": 0, "agent": "v1", "code": {"agent": "v1"}, "process": "0" * 32}
    document = openapi()
    for operations in document["paths"].values():
        post = operations.get("post", {})
        if re.fullmatch(rf"evolution_api_[a-z]+_{name.removeprefix('api:')}", post.get("operationId", "")):
            model = re.search(r"schemas/(\w+)", str(post.get("requestBody")))
            return (
                {key: values[key] for key in document["components"]["schemas"][model[1]].get("required", [])}
                if model
                else {}
            )
    return {}


# The first three reach every route's queries. The rest differ only in what they are granted.
@pytest.mark.parametrize(
    "role",
    ["owner", "admin", "outsider"]
    + [
        pytest.param(role, marks=pytest.mark.once)
        for role in ("viewer", "agent", "rater", "proposer", "reviewer", "nobody")
    ],
)
def test_each_role_on_every_route(role, addresses, scenario, outsider, admin):
    user = {"outsider": outsider, "owner": admin, "nobody": None}.get(role, "")
    if user == "":
        user = add_user(name=f"one-{role}", role=Role(role), scenario=scenario)
    headers = {"Authorization": f"Bearer {issue_token(user=user, name='test')}"} if user else {}
    headers["X-Gepa-Scenario"] = "quiz"
    client, by_name, wrong = Client(headers=headers), dict(routes()), []
    if user:
        client.force_login(user)
    session = {name: cookie.value for name, cookie in client.cookies.items()}
    for (method, name), who in ALLOWED.items():
        address, is_api = addresses(by_name[name]), name.startswith("api:")
        client.cookies = SimpleCookie({} if is_api else session)
        with transaction.atomic():
            if method == "GET":
                response = client.get(address)
            elif is_api:
                response = getattr(client, method.lower())(address, body_for(name), "application/json")
            else:
                response = client.post(address, FORM)
            transaction.set_rollback(True)
        status = 401 if response.get("Location", "").startswith("/login/?next=") else response.status_code
        if status not in expected_statuses(role, who):
            wrong.append((method, address, status))
    assert wrong == []


def expected_statuses(role, who):
    let_in = {200, 204, 302, 409, 415, 422}
    if who == PUBLIC:
        return let_in | {404, 503}
    if role == "nobody":
        return {401}
    if who == SIGNED_IN or role == "owner":
        return let_in
    if roles := {ANY_READER: READERS, ANY_REVIEWER: REVIEWERS}.get(who):
        return let_in if role in {*roles, "outsider"} else {403}
    if who == OWNER:
        return {403}
    return {404} if role == "outsider" else let_in if role in who else {403}


def test_a_hidden_scenario_answers_as_a_missing_one_does(scenario, outsider, api, pages):
    assert api(outsider, "scenarios/quiz/variant").json() == api(outsider, "scenarios/none/variant").json()
    assert (
        pages(outsider).get("/scenarios/quiz/").context["message"]
        == pages(outsider).get("/scenarios/none/").context["message"]
    )
